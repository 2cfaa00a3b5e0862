// Sizes, volume, and the barrier.
#include <sys/mman.h>

#include <random>
#include <thread>

#include "tests/programs/runtime/conformance.hpp"

namespace berth::testing {
namespace {

void carries_every_size(World& w) {
    // Either side of each limit at which some transport changes its method.
    std::vector<size_t> sizes{0, 1, 7, 39, 40, 41, 1'000'003};
    for (const size_t power : {8, 16, 64, 1024, 4096, 8192, 16384, 65536, 131072}) {
        sizes.insert(sizes.end(), {power, power + 1});
    }
    for (const size_t size : sizes) {
        const Bytes out = pattern(size, w.rank + size);
        for (const int step : {1, 0}) {
            const int from = (w.rank + w.size - step) % w.size;
            Bytes in(size);
            Request receive = w.endpoint.irecv(Match::exactly(from, size), in);
            w.endpoint.send((w.rank + step) % w.size, size, out);
            const Completion done = receive.wait();
            EXPECT(done.status == BERTH_OK && done.peer == from && done.tag == size &&
                   done.length == size);
            EXPECT(starts_with(in, pattern(size, from + size)));
        }
    }
}

void survives_a_flood(World& w) {
    // More than any mailbox, window or ring holds, and all of it before the first receive.
    constexpr int kCount = 1500;
    const auto message = [](int from, int i) {
        return pattern(i % 50 == 0 ? 9000 : i % 100, from * kCount + i);
    };
    std::vector<Bytes> out;
    std::vector<Request> sends;
    sends.reserve(kCount);
    for (int i = 0; i < kCount; ++i)
        sends.push_back(w.endpoint.isend(w.next(), i, out.emplace_back(message(w.rank, i))));
    w.endpoint.barrier();
    Bytes in(9000);
    for (int i = 0; i < kCount; ++i) {
        EXPECT(w.endpoint.recv({w.previous()}, in).tag == static_cast<uint64_t>(i));
        EXPECT(starts_with(in, message(w.previous(), i)));
    }
    for (Request& send : sends) send.wait();
}

// One message for each ordered pair, of the size that `size_of(from, to)` gives.
void exchange_with_all(World& w, uint64_t tag, const auto& size_of) {
    const auto message = [&](int from, int to) {
        return pattern(size_of(from, to), (tag * w.size + from) * w.size + to);
    };
    std::vector<Bytes> in(w.size);
    std::vector<Bytes> out(w.size);
    std::vector<Request> requests;
    for (int step = 0; step < w.size; ++step) {
        const int from = (w.rank + w.size - step) % w.size;
        const int to = (w.rank + step) % w.size;
        in[from].resize(size_of(from, w.rank));
        out[to] = message(w.rank, to);
        requests.push_back(w.endpoint.irecv(Match::exactly(from, tag), in[from]));
        requests.push_back(w.endpoint.isend(to, tag, out[to]));
    }
    for (Request& request : requests) EXPECT(request.wait().status == BERTH_OK);
    for (int from = 0; from < w.size; ++from) EXPECT(starts_with(in[from], message(from, w.rank)));
}

void all_to_all(World& w) {
    for (int round = 0; round < w.rounds; ++round)
        exchange_with_all(w, round, [](int, int) { return size_t{64}; });
}

void all_to_all_of_mixed_sizes(World& w) {
    for (int round = 0; round < 3 * w.rounds; ++round) {
        exchange_with_all(w, round, [&](int from, int to) {
            std::minstd_rand random((round * w.size + from) * w.size + to + 1);
            random.discard(2);
            const size_t limit = size_t{1} << random() % 18;
            return random() % limit;
        });
    }
}

void barrier_holds(World& w) {
    for (const int late : {0, w.size - 1, w.size / 2}) {
        // The late rank enters only after every other has seen its barrier run out of time.
        if (w.rank == late) {
            for (int left = w.size - 1; left > 0; --left)
                w.endpoint.recv(Match::exactly(BERTH_ANY_SOURCE, late), {});
        } else {
            EXPECT(!w.endpoint.barrier_for(std::chrono::milliseconds(10)));
            w.endpoint.send(late, late, {});
        }
        w.endpoint.barrier();
    }
    for (int round = 0; round < 20 * w.rounds; ++round) w.endpoint.barrier();
}

void barrier_moves_messages(World& w) {
    const Bytes out = pattern(300'000, w.rank);
    Bytes in(out.size());
    Request receive = w.endpoint.irecv(Match::exactly(w.previous(), 0), in);
    // The last rank's send can finish only while rank 0 is in the barrier.
    if (w.rank == w.size - 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    w.endpoint.send(w.next(), 0, out);
    w.endpoint.barrier();
    receive.wait();
    EXPECT(starts_with(in, pattern(in.size(), w.previous())));
}

void carries_beyond_2_gib(World& w) {
    constexpr size_t kSize = (size_t{2} << 30) + 4099;
    constexpr size_t kStride = 1'000'003;
    if (w.rank != 0 && w.rank != w.size - 1) return;
    // Only the marks are touched at the sender, so its buffer costs little memory.
    const auto map = [] {
        void* start =
            ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        EXPECT(start != MAP_FAILED);
        return std::span(static_cast<std::byte*>(start), kSize);
    };
    const auto mark = [](size_t at) { return static_cast<std::byte>(at / kStride % 255 + 1); };
    const auto out = map();
    const auto in = map();
    ::madvise(in.data(), kSize, MADV_HUGEPAGE);
    Request send;
    if (w.rank == 0) {
        for (size_t back = 0; back < kSize; back += kStride) out[kSize - 1 - back] = mark(back);
        send = w.endpoint.isend(w.size - 1, 0, out);
    }
    if (w.rank == w.size - 1) {
        const Completion done = w.endpoint.recv(Match::exactly(0, 0), in);
        EXPECT(done.status == BERTH_OK && done.length == kSize);
        for (size_t back = 0; back < kSize; back += kStride)
            EXPECT(in[kSize - 1 - back] == mark(back));
    }
    if (send.in_flight()) send.wait();
    ::munmap(out.data(), kSize);
    ::munmap(in.data(), kSize);
}

void stays_within_the_grant(World& w) {
    const berth_counters counters = w.endpoint.counters();
    const berth_grant& grant = w.job.grant();
    EXPECT(counters.psm2_endpoints <= static_cast<uint64_t>(grant.psm2_endpoints));
    EXPECT(counters.queue_pairs <= static_cast<uint64_t>(grant.queue_pairs));
    EXPECT(grant.verbs_objects == 0 ||
           counters.verbs_objects <= static_cast<uint64_t>(grant.verbs_objects));
    EXPECT(counters.pending_requests == 0);
    for (int peer = 0; peer < w.size; ++peer) {
        const std::string_view transport = berth_peer_transport(w.endpoint.get(), peer);
        EXPECT(peer == w.rank ? transport == "self"
                              : w.endpoint.transports().find(transport) != std::string::npos);
        EXPECT(transport != "psm2" || counters.psm2_endpoints == 1);
        EXPECT(transport != "verbs" || counters.queue_pairs >= 1);
    }
}

}  // namespace

std::vector<Case> traffic_cases() {
    return {
        {"sizes", "messages of 0 bytes to a megabyte arrive whole, from a peer and from oneself",
         carries_every_size},
        {"flood", "a burst that no receive awaits is neither lost nor reordered", survives_a_flood},
        {"alltoall", "every rank exchanges a checked message with every other", all_to_all},
        {"mixed", "the same with sizes up to 128 KiB", all_to_all_of_mixed_sizes},
        {"barrier", "no rank leaves a barrier before all have come", barrier_holds},
        {"overlap", "messages move while a rank is in a barrier", barrier_moves_messages},
        {"huge", "a message of more than 2 GiB arrives whole", carries_beyond_2_gib, false},
        {"counters", "what is in use is counted, and is within the grant", stays_within_the_grant},
    };
}

}  // namespace berth::testing
