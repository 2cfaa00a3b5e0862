// Which ranks of a step run where. Its size grows with the members, not with the ranks, for every
// regular distribution.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "common/codec.hpp"
#include "rendezvous/net/secret.hpp"

namespace berth::pmi {

// Some tens of times the largest MPI jobs.
inline constexpr int kMaxRanks = 1 << 26;

// Derived from the step's secret, so only those who were told can name a step.
using StepId = uint64_t;
StepId step_id(const Secret& secret);

// A step's PMIx namespace and PMI key space: "berth.812.3.<id>".
std::string namespace_of(std::string_view step_name, StepId step);
std::optional<StepId> step_of_namespace(std::string_view name);

// One rank of one step.
struct Process {
    StepId step = 0;
    int rank = 0;
    BERTH_FIELDS(step, rank)
    bool operator==(const Process&) const = default;
};

// The ranks first, first + stride, and so on.
struct Run {
    int first = 0;
    int count = 0;
    int stride = 1;
    BERTH_FIELDS(first, count, stride)
};

std::vector<Run> to_runs(const std::vector<int>& ranks);

struct Member {
    std::string node;
    std::vector<Run> runs;
    std::vector<std::string> keys;  // Each rank's RankKeys::standard. Only a small step has them.
    BERTH_FIELDS(node, runs, keys)

    std::vector<int> ranks() const;  // In local order.
    int size() const;
};

struct Layout {
    std::string name;  // The namespace.
    std::vector<Member> members;
    std::vector<int> app_sizes;  // Each application has the next so many ranks.
    int universe = 0;
    BERTH_FIELDS(name, members, app_sizes, universe)

    int size() const;
    int app_of(int rank) const;

    // Each rank's member. Fails unless the layout holds each rank from 0 up exactly once.
    Result<std::vector<int>> index_ranks() const;
};

// The value of PMI_process_mapping, or nothing if no form of it fits in `limit` characters.
std::optional<std::string> process_mapping(const std::vector<int>& member_of, size_t limit);

}  // namespace berth::pmi
