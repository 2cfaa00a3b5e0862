// The conformance suite's cases. Each runs in every rank of a job of any size, on any transport.
#pragma once

#include "tests/programs/runtime/world.hpp"

namespace berth::testing {

struct World {
    Job& job;
    Endpoint& endpoint;
    int rank;
    int size;
    int rounds;

    int next() const { return (rank + 1) % size; }
    int previous() const { return (rank + size - 1) % size; }
};

struct Case {
    const char* name;
    const char* promise;
    void (*run)(World&);
    bool by_default = true;
};

std::vector<Case> matching_cases();
std::vector<Case> traffic_cases();

}  // namespace berth::testing
