// What the ranks of verbs_job can do. Every byte that they exchange is checked.
#include <infiniband/verbs.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/file.hpp"
#include "tests/programs/verbs/member.hpp"

namespace verbs_job {
namespace {

std::vector<std::byte> content_of(int from, int to, uint64_t tag, size_t size) {
    std::vector<std::byte> bytes(size);
    auto state = static_cast<uint32_t>(from * 65599 + to * 257 + tag);
    for (std::byte& each : bytes) each = std::byte((state = state * 1664525 + 1013904223) >> 24);
    return bytes;
}

// Sends a message of each size to each of `peers`, all at once, and receives the same from them.
// Receives match any tag, so a message that is out of order shows.
void exchange(Member& self, const std::vector<int>& peers, uint64_t round) {
    struct Pair {
        MessageRequest send;
        MessageRequest receive;
        std::vector<std::byte> outgoing;
        std::vector<std::byte> incoming;
    };
    const std::vector<size_t>& sizes = self.job.sizes;
    std::vector<Pair> pairs(peers.size() * sizes.size());
    const auto tag_of = [&](size_t index) { return round * sizes.size() + index % sizes.size(); };
    for (size_t index = 0; index < pairs.size(); ++index) {
        auto& [send, receive, outgoing, incoming] = pairs[index];
        const int peer = peers[index / sizes.size()];
        outgoing = content_of(self.rank, peer, tag_of(index), sizes[index % sizes.size()]);
        incoming.resize(outgoing.size());
        self.send(send, peer, tag_of(index), outgoing);
        self.receive(receive, peer, incoming);
    }
    for (size_t index = 0; index < pairs.size(); ++index) {
        const auto& [send, receive, outgoing, incoming] = pairs[index];
        if (self.wait(send) != Code::kOk || self.wait(receive) != Code::kOk ||
            receive.tag != tag_of(index) || receive.length != outgoing.size() ||
            incoming != content_of(send.peer, self.rank, receive.tag, outgoing.size())) {
            self.quit(fmt::format("message {} with rank {} went wrong", tag_of(index), send.peer));
        }
    }
}

std::vector<int> others_of(const Member& self) {
    std::vector<int> others;
    for (int step = 1; step < self.job.ranks; ++step) {
        others.push_back((self.rank + step) % self.job.ranks);
    }
    return others;
}

void all_to_all(Member& self) {
    self.open();
    for (int round = 0; round < self.job.rounds; ++round) exchange(self, others_of(self), round);
    self.finish();
}

// Between two all-to-alls, each rank is busy with one partner after another, three in all.
// The number of ranks is a multiple of four.
void partners(Member& self) {
    self.open();
    exchange(self, others_of(self), 0);
    for (const int turn : {1, 2, 3}) {
        for (int round = 0; round < self.job.rounds; ++round) {
            exchange(self, {self.rank ^ turn}, round);
        }
    }
    exchange(self, others_of(self), 1);
    self.finish();
}

// Of two ranks. Requests and buffers are made once, so that only the transport can allocate.
void ping_pong(Member& self, int rounds) {
    std::array<std::byte, 8> bytes{};
    MessageRequest request;
    for (int half = 0; half < 2 * rounds; ++half) {
        if (half % 2 == self.rank) {
            self.send(request, 1 - self.rank, 0, bytes);
        } else {
            self.receive(request, 1 - self.rank, bytes);
        }
        if (self.wait(request) != Code::kOk) self.quit("a ping or pong went wrong");
    }
}

void count_allocations(Member& self) {
    self.open();
    ping_pong(self, 100);
    const uint64_t warm = allocations();
    ping_pong(self, self.job.rounds);
    const uint64_t counted = allocations() - warm;
    self.findings = fmt::format(R"(, "allocations": {})", counted);
    self.finish();
}

// Rank 1 makes no call for a while, with a message of rank 0's unanswered.
void late_peer(Member& self) {
    self.open();
    ping_pong(self, 50);
    if (self.rank == 1) std::this_thread::sleep_for(std::chrono::seconds(self.job.rounds));
    const auto sleeps = [] {
        rusage used{};
        getrusage(RUSAGE_SELF, &used);
        return used.ru_nvcsw;
    };
    const long earlier = sleeps();
    exchange(self, others_of(self), 0);
    self.findings = fmt::format(R"(, "sleeps": {})", sleeps() - earlier);
    self.finish();
}

// Rank 0 computes for `rounds` seconds. Once it has long been quiet, all others send to it.
void computing_peer(Member& self) {
    self.open();
    const std::vector<int> peers = self.rank == 0 ? others_of(self) : std::vector{0};
    exchange(self, peers, 0);
    self.settle();
    std::this_thread::sleep_for(std::chrono::seconds(self.rank == 0 ? self.job.rounds : 2));
    exchange(self, peers, 1);
    self.finish();
}

// Of two ranks, which have met and are quiet when the link goes down. Rank 1 stays away until it
// is back. Rank 0 waits for rank 1 meanwhile, or for nobody.
template <bool kWaitsForPeer>
void outage(Member& self) {
    self.open();
    exchange(self, others_of(self), 0);
    self.settle();
    self.foreign_barrier();
    if (self.rank == 0) {
        std::ignore = berth::write_all(STDERR_FILENO, "quiet\n");
        self.wait_for_file(kWaitsForPeer ? self.job.down : self.job.up);
    } else {
        self.foreign_wait_for_file(self.job.up);
    }
    exchange(self, others_of(self), 1);
    self.finish();
}

// Rank 0 sends while the link is down, and is away when it comes back.
void outage_while_away(Member& self) {
    self.open();
    exchange(self, others_of(self), 0);
    self.settle();
    self.foreign_barrier();
    MessageRequest request;
    if (self.rank == 0) {
        std::ignore = berth::write_all(STDERR_FILENO, "quiet\n");
        self.foreign_wait_for_file(self.job.down);
        self.send(request, 1, 1, {});
    } else {
        self.foreign_wait_for_file(self.job.up);
        self.receive(request, 0, {});
    }
    if (self.wait(request) != Code::kOk) self.quit("a message went wrong");
    self.foreign_barrier();
    self.finish();
}

// All ranks send to rank 0 while it is away, and are away themselves by the time that it receives.
void gather(Member& self) {
    self.open();
    MessageRequest request;
    for (int round = 0; self.rank != 0 && round < self.job.rounds; ++round) {
        self.send(request, 0, round, {});
        if (self.wait(request) != Code::kOk) self.quit("a send went wrong");
    }
    self.foreign_barrier();
    for (int from = 1; self.rank == 0 && from < self.job.ranks; ++from) {
        for (int round = 0; round < self.job.rounds; ++round) {
            self.receive(request, from, {});
            if (self.wait(request) != Code::kOk || std::cmp_not_equal(request.tag, round)) {
                self.quit("a receive went wrong");
            }
        }
    }
    self.foreign_barrier();
    self.finish();
}

// Rank 1 is killed while rank 0 waits for it. Nobody tells rank 0.
void dead_peer(Member& self) {
    self.open();
    ping_pong(self, 50);
    self.expects_death = true;
    self.barrier();
    if (self.rank == 1) raise(SIGKILL);
    const std::vector<std::byte> large(size_t{1} << 20);
    MessageRequest send;
    MessageRequest receive;
    self.receive(receive, 1, {});
    self.send(send, 1, 0, large);
    const bool told = self.wait(receive) == Code::kPeerDead && self.wait(send) == Code::kPeerDead;
    self.quit(told ? "rank 1 is dead" : "a request did not fail");
}

// What a library with no budget does: a queue pair for each peer, here through native handles.
void queue_pair_for_each_peer(Member& self) {
    auto native = open_native_verbs(self.device(), self.budget);
    if (!native) self.quit(native.error().message);
    ibv_cq* queue = ibv_create_cq((*native)->context(), 16, nullptr, nullptr, 0);
    if (queue == nullptr) self.quit("cannot create a completion queue");
    for (int peer = 1; peer < self.job.ranks; ++peer) {
        ibv_qp_init_attr attributes{
            .send_cq = queue, .recv_cq = queue, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
        if (const auto qp = (*native)->create_qp(attributes); !qp) self.quit(qp.error().message);
    }
    self.barrier();
    _exit(0);
}

}  // namespace

Scenario find_scenario(std::string_view name) {
    constexpr std::pair<std::string_view, Scenario> kScenarios[] = {
        {"all-to-all", all_to_all},
        {"gather", gather},
        {"partners", partners},
        {"allocations", count_allocations},
        {"late-peer", late_peer},
        {"dead-peer", dead_peer},
        {"mesh", queue_pair_for_each_peer},
        {"computing-peer", computing_peer},
        {"outage", outage<true>},
        {"idle-outage", outage<false>},
        {"away-outage", outage_while_away},
    };
    for (const auto& [known, scenario] : kScenarios) {
        if (known == name) return scenario;
    }
    return nullptr;
}

}  // namespace verbs_job
