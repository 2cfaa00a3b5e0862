// One rank of the `posted` suite, on either kind of endpoint. Its cases think in ranks.
#pragma once

#include "tests/programs/runtime/world.hpp"

namespace berth::testing {

struct Party {
    Endpoint& endpoint;
    int rank;
    std::vector<int> peers;  // The endpoint's number for each rank.

    int size() const { return static_cast<int>(peers.size()); }
    int next_rank() const { return (rank + 1) % size(); }
    int previous_rank() const { return (rank + size() - 1) % size(); }
    int next() const { return peers[next_rank()]; }
    int previous() const { return peers[previous_rank()]; }

    // Waits for that many posted requests, and gives their events in order.
    std::vector<Event> collect(size_t count) const;
    // The same for requests that must succeed.
    void finish(size_t count) const;
    // Gives every rank's value, by rank. It uses no posted request, and tags that no case does.
    std::vector<uint64_t> gather(uint64_t value) const;
    void meet() const { gather(0); }
};

inline berth_filter exactly(int source, uint64_t tag, uint16_t lane = 1) {
    return {source, lane, 0, tag, ~uint64_t{0}};
}

// `bytes` in parts of uneven sizes, an empty one among them.
std::vector<iovec> cut_up(Bytes& bytes, size_t first);

struct PostedCase {
    const char* name;
    void (*run)(const Party&);
};

std::vector<PostedCase> event_cases();
std::vector<PostedCase> one_sided_cases();

}  // namespace berth::testing
