#include "runtime/exchange.hpp"

#include <sys/mman.h>

#include "common/file.hpp"
#include "runtime/meeting.hpp"

namespace berth::runtime {
namespace {

// Nodes are found without a map: the lowest rank that no node so far holds is the first of another.
Outcome<std::vector<NodeCards>> fetch_nodes(const Job& job, const std::string& key,
                                            const NodeCards& own) {
    std::vector<NodeCards> nodes;
    std::vector<bool> found(static_cast<size_t>(job.identity().size));
    for (int rank = 0; rank < job.identity().size; ++rank) {
        if (found[static_cast<size_t>(rank)]) continue;
        auto node = rank == job.identity().rank
                        ? own
                        : job.launcher->fetch(rank, key).and_then(decode_cards);
        if (!node) return pass_on(node);
        for (const Card& card : node->cards) {
            if (static_cast<size_t>(card.rank) < found.size())
                found[static_cast<size_t>(card.rank)] = true;
        }
        nodes.push_back(std::move(*node));
    }
    return nodes;
}

Outcome<> publish_node(Job& job, const std::string& key, NodeCards node) {
    for (Card& card : node.cards) {
        card.cpus.clear();
        card.addresses[static_cast<size_t>(Kind::kShm)].clear();
    }
    return job.launcher->publish(key, encode_cards(node));
}

Outcome<Fd> make_node_file(const Identity& identity, const std::string& roster) {
    Fd file(::memfd_create("berth", MFD_CLOEXEC));
    if (!file || ::lseek(file.get(), static_cast<off_t>(roster_offset(identity)), SEEK_SET) < 0) {
        return fault_errno("cannot make the node's shared memory");
    }
    if (const auto written = write_all(file.get(), roster); !written) {
        return fault(Code::kExhausted, "cannot make the node's shared memory: {}",
                     written.error().message);
    }
    return file;
}

bool spans_nodes(const Identity& identity) {
    return identity.local_ranks.size() < static_cast<size_t>(identity.size);
}

Outcome<Fd> host(Job& job, const std::string& key, Card card, Meeting& meeting,
                 Patience& patience) {
    const auto own = meeting.collect(std::move(card));
    if (!own) return pass_on(own);
    Outcome<> shared;
    if (spans_nodes(job.identity())) {
        shared = publish_node(job, key, *own).and_then([&] { return fence(job, true, patience); });
    }
    if (!shared) return pass_on(shared);
    const auto nodes = fetch_nodes(job, key, *own);
    auto file = make_node_file(job.identity(),
                               nodes ? build_roster(*nodes, job.identity().size, share_cpus(*own))
                                     : failed_roster(nodes.error()));
    if (!file) return file;
    if (const auto handed = meeting.hand_out(*file); !handed) return pass_on(handed);
    return file;
}

}  // namespace

size_t roster_offset(const Identity& identity) {
    const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
    return (transport::shm::Segment::bytes_for(identity.local_ranks.size()) + page - 1) / page *
           page;
}

Outcome<> fence(Job& job, bool collect, Patience& patience) {
    const auto started = job.launcher->start_fence(collect);
    if (!started) return pass_on(started);
    const bool speaks = job.identity().rank == job.identity().local_ranks.front();
    const auto missing = [&] { return speaks ? "ranks that have not begun to open theirs" : ""; };
    while (!(*started)->ended) {
        if (auto waited = patience.wait_for((*started)->event.get(), missing); !waited)
            return waited;
    }
    return (*started)->outcome();
}

Outcome<Fd> exchange(Job& job, uint64_t id, Card card, Patience& patience) {
    const Identity& identity = job.identity();
    Meeting meeting(
        identity,
        fingerprint(fmt::format("{} {} {}", id, job.server, identity.local_ranks.front())),
        patience);
    if (meeting.is_host())
        return host(job, fmt::format("berth.cards.{:x}", id), std::move(card), meeting, patience);
    return meeting.hand_in(card)
        .and_then([&] { return spans_nodes(identity) ? fence(job, true, patience) : Outcome<>(); })
        .and_then([&] { return meeting.receive(); });
}

}  // namespace berth::runtime
