// Who takes part in a collective operation, and how the operation is named on every node.
#pragma once

#include <climits>

#include "pmi_server/protocol/layout.hpp"

namespace berth::pmi {

class RankSet {
  public:
    static RankSet all() { return RankSet(std::map<int, int>{{0, INT_MAX}}); }
    static RankSet of(std::vector<int> ranks);
    RankSet() = default;

    bool contains(int rank) const;
    bool is_all() const { return ranges_ == all().ranges_; }
    int last() const { return ranges_.empty() ? -1 : ranges_.rbegin()->second; }

    // Those of `ranks` that are in the set.
    std::vector<int> among(std::vector<int> ranks) const;

    BERTH_FIELDS(ranges_)

  private:
    explicit RankSet(std::map<int, int> ranges) : ranges_(std::move(ranges)) {}
    std::map<int, int> ranges_;  // First to last.
};

enum class Operation : uint8_t {
    fence,
    connect,
    disconnect,
    construct_group,
    destruct_group,
    barrier,  // PMI-1's barrier and PMI-2's fence.
    ring,
    get,  // No collective: one rank's data is awaited.
};

// "a fence".
std::string_view describe(Operation operation);

struct Group {
    Operation operation = Operation::fence;
    std::string tag;  // The name of a PMIx group.
    std::map<StepId, RankSet> ranks;
    BERTH_FIELDS(operation, tag, ranks)

    uint64_t key() const { return digest(encode(*this)); }

    // Those of `step_ranks` that take part.
    std::vector<int> among(StepId step, const std::vector<int>& step_ranks) const;
};

// The `number`th operation of the group with this key.
struct Round {
    uint64_t key = 0;
    uint32_t number = 0;
    BERTH_FIELDS(key, number)
    auto operator<=>(const Round&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The indices of the members that hold any of `ranks`.
std::vector<int> members_holding(const Layout& layout, const RankSet& ranks);

}  // namespace berth::pmi
