// Who is in the job, and how each rank is reached. The runtime fills it in.
#pragma once

#include <string>
#include <vector>

#include "transport/missing.hpp"
#include "transport/transport.hpp"

namespace berth::transport {

class Directory {
  public:
    virtual ~Directory() = default;

    // The transport between this rank and another. Both arrive at the same one.
    virtual Kind route(int rank) const = 0;
    virtual std::string address_of(int rank, Kind kind) const = 0;
    virtual std::string node_of(int rank) const = 0;

    // The first rank of each node, in rising order.
    virtual std::vector<int> leaders() const = 0;

    // Every rank that the launcher has said is dead.
    virtual std::vector<int> dead_ranks() const = 0;

    // For a person.
    virtual std::string name(std::vector<int> ranks) const {
        return name_ranks(std::move(ranks), [this](int each) { return node_of(each); });
    }
};

}  // namespace berth::transport
