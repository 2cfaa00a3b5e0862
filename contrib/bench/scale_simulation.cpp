// scale_simulation [NODES [RANKS_PER_NODE [BYTES_PER_RANK]]]: takes a step of any size through the
// real vote, layout, routing and collective code in one process, and prints what that cost as JSON.
//
// A round is one hop on a phase's longest chain of messages. Bytes are message bodies, without the
// 38 bytes that a link adds to each, and neither counts the opening of links. Memory is the heap
// that the tally and the layout take at srun, and the layout at an agent. Nothing here is timed.
#include <malloc.h>

#include <deque>
#include <set>

#include "common/text.hpp"
#include "pmi_server/hub/step_start.hpp"
#include "pmi_server/protocol/collectives.hpp"
#include "pmi_server/protocol/tree.hpp"
#include "rendezvous/vote/tally.hpp"

namespace berth::pmi {
namespace {

constexpr StepId kStep = 1;

size_t heap_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

std::string node_name(int member) {
    return fmt::format("node{:05}", member);
}

// Counts what passes between the members, and between them and srun.
class Traffic {
  public:
    explicit Traffic(int members) : parties_(members + 1) {}

    // Returns the round in which the message arrives.
    int carry(int from, int to, size_t bytes, int sent_after) {
        for (const auto& [own, other] : {std::pair(from, to), std::pair(to, from)}) {
            party(own).bytes += bytes;
            party(own).links.insert(other);
        }
        rounds_ = std::max(rounds_, sent_after + 1);
        return sent_after + 1;
    }

    // Describes the phase that has just ended, and starts another.
    std::string close_phase() {
        const size_t at_srun = std::exchange(party(kHub).bytes, 0);
        size_t at_agent = 0;
        for (Party& agent : parties_) at_agent = std::max(at_agent, std::exchange(agent.bytes, 0));
        return fmt::format(R"({{"rounds": {}, "bytes_at_srun": {}, "bytes_at_busiest_agent": {}}})",
                           std::exchange(rounds_, 0), at_srun, at_agent);
    }

    std::string connections() const {
        size_t most = 0;
        for (size_t i = 1; i < parties_.size(); ++i)
            most = std::max(most, parties_[i].links.size());
        return fmt::format(R"({{"srun": {}, "busiest_agent": {}}})", parties_[0].links.size(),
                           most);
    }

  private:
    struct Party {
        size_t bytes = 0;
        std::set<int> links;
    };
    Party& party(int member) { return parties_[member - kHub]; }

    std::vector<Party> parties_;
    int rounds_ = 0;
};

class Simulation {
  public:
    Simulation(int members, int ranks_each)
        : members_(members), ranks_each_(ranks_each), traffic_(members) {
        for (int member = 0; member < members; ++member) agents_.emplace_back(*this, member);
    }

    Result<std::string> vote() {
        const size_t before = heap_in_use();
        vote::Tally tally({.step_name = "1.0"});
        std::optional<vote::Order> order;
        for (int member = 0; member < members_; ++member) {
            const vote::Ballot ballot{.member = member,
                                      .members = members_,
                                      .node = node_name(member),
                                      .node_list = fmt::format("node[00000-{:05}]", members_ - 1),
                                      .pmi = true};
            const auto effects = tally.ballot(ballot);
            if (!effects) return pass_on(effects);
            order = effects->order;
            ballots_.push_back(encode(ballot).size());
        }
        srun_memory_ += heap_in_use() - before;
        if (!order || order->command != vote::Command::admit)
            return fail("the vote did not admit the step");
        for (int member = 0; member < members_; ++member) {
            traffic_.carry(kHub, member, encode(*order).size(),
                           traffic_.carry(member, kHub, ballots_[member], 0));
        }
        return traffic_.close_phase();
    }

    Result<std::string> spread_layout() {
        std::vector<Hello> hellos;
        for (int member = 0; member < members_; ++member) {
            hellos.push_back({.name = namespace_of("1.0", kStep),
                              .member = {node_name(member), {{member * ranks_each_, ranks_each_}}},
                              .contact = {"10.100.100.100", 60000}});
            traffic_.carry(member, kHub, encode(Header(), hellos.back()).size(), 0);
        }
        const size_t before = heap_in_use();
        const auto start = make_start(hellos);
        if (!start) return pass_on(start);
        srun_memory_ += heap_in_use() - before;
        const std::string body = encode(Header{{kStep, kHub}, {kStep, 0}}, *start);
        in_flight_.push_back({0, traffic_.carry(kHub, 0, body.size(), 1), {Start::kType, body}});
        return settle(members_);
    }

    // Among every `stride`th member.
    Result<std::string> fence(int stride, size_t bytes_per_rank) {
        std::vector<Address> group;
        for (int member = 0; member < members_; member += stride) group.push_back({kStep, member});
        const std::string share(bytes_per_rank * ranks_each_, 'x');
        for (const Address& address : group) {
            agents_[address.member].collectives.enter(
                stride, group, {Status::ok, share}, [&](const Reply& all) {
                    if (all.ok() && all.bytes.size() == share.size() * group.size()) ++finished_;
                });
        }
        return settle(std::ssize(group));
    }

    std::string connections() const { return traffic_.connections(); }
    std::string memory() const {
        return fmt::format(R"({{"srun": {}, "agent": {}}})", srun_memory_, agent_memory_);
    }

  private:
    struct Agent {
        Agent(Simulation& all, int member)
            : mail({kStep, member},
                   [&all, member](const Header& header, Message message) {
                       all.forward(member, header, std::move(message), all.agents_[member].round);
                   }),
              collectives(mail) {
            mail.on<Start>(
                [&all, this](const Header&, const Start& start) { all.open_step(mail, start); });
        }
        Mailbox mail;
        Collectives collectives;
        int round = 0;  // Of the latest message that it has had.
    };
    struct Flight {
        int to;
        int round;
        Message message;
    };

    void forward(int from, const Header& header, Message message, int sent_after) {
        const int to = next_hop(from, header.to.member);
        in_flight_.push_back(
            {to, traffic_.carry(from, to, message.body.size(), sent_after), std::move(message)});
    }

    // Every agent keeps the same, so only the first one's is built.
    void open_step(Mailbox& mail, const Start& start) {
        for (auto& [child, contacts] : by_branch(mail.self().member, start.contacts)) {
            mail.send({kStep, child}, Start{start.layout, std::nullopt, std::move(contacts)});
        }
        if (finished_++ > 0) return;
        const size_t before = heap_in_use();
        const auto kept = std::pair(start.layout, start.layout.index_ranks());
        agent_memory_ = heap_in_use() - before;
    }

    // The newest message goes first, so that few are held at once.
    Result<std::string> settle(int64_t expected) {
        while (!in_flight_.empty()) {
            Flight flight = std::move(in_flight_.back());
            in_flight_.pop_back();
            const Header header = header_of(flight.message).value();
            if (header.to.member != flight.to) {
                forward(flight.to, header, std::move(flight.message), flight.round);
                continue;
            }
            Agent& agent = agents_[flight.to];
            agent.round = std::max(agent.round, flight.round);
            if (auto delivered = agent.mail.deliver(flight.message); !delivered)
                return pass_on(delivered);
        }
        for (Agent& agent : agents_) agent.round = 0;
        if (std::exchange(finished_, 0) != expected)
            return fail("a phase did not reach every member");
        return traffic_.close_phase();
    }

    int members_, ranks_each_;
    Traffic traffic_;
    std::deque<Agent> agents_;
    std::vector<size_t> ballots_;
    std::vector<Flight> in_flight_;
    int64_t finished_ = 0;
    size_t srun_memory_ = 0, agent_memory_ = 0;
};

Result<> simulate(int nodes, int ranks_each, int bytes_per_rank) {
    if (nodes < 1 || ranks_each < 1 || bytes_per_rank < 0 ||
        int64_t{nodes} * ranks_each > kMaxRanks) {
        return fail("usage: scale_simulation [NODES [RANKS_PER_NODE [BYTES_PER_RANK]]]");
    }
    Simulation simulation(nodes, ranks_each);
    const std::vector<std::pair<const char*, Result<std::string>>> parts = {
        {"vote", simulation.vote()},
        {"layout", simulation.spread_layout()},
        {"fence", simulation.fence(1, 0)},
        {"fence_with_data", simulation.fence(1, bytes_per_rank)},
        {"fence_of_every_third_node", simulation.fence(3, 0)},
        {"connections", simulation.connections()},
        {"memory_bytes", simulation.memory()}};
    std::string json =
        fmt::format(R"({{"version": 1, "nodes": {}, "ranks": {}, "bytes_per_rank": {})", nodes,
                    nodes * ranks_each, bytes_per_rank);
    for (const auto& [name, part] : parts) {
        if (!part) return pass_on(part);
        json += fmt::format(",\n \"{}\": {}", name, *part);
    }
    fmt::print("{}}}\n", json);
    return {};
}

}  // namespace
}  // namespace berth::pmi

int main(int argc, char** argv) {
    const auto argument = [&](int index, int fallback) {
        return index < argc ? berth::parse_number<int>(argv[index]).value_or(-1) : fallback;
    };
    const auto done = berth::pmi::simulate(argument(1, 4096), argument(2, 128), argument(3, 1));
    if (!done) fmt::print(stderr, "{}\n", done.error().message);
    return done ? 0 : 1;
}
