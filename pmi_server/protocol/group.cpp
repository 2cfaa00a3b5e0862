#include "pmi_server/protocol/group.hpp"

#include <algorithm>
#include <array>

namespace berth::pmi {

RankSet RankSet::of(std::vector<int> ranks) {
    std::sort(ranks.begin(), ranks.end());
    std::map<int, int> ranges;
    for (const int rank : ranks) {
        if (!ranges.empty() && rank - 1 <= ranges.rbegin()->second) {
            ranges.rbegin()->second = rank;
        } else {
            ranges.emplace_hint(ranges.end(), rank, rank);
        }
    }
    return RankSet(std::move(ranges));
}

bool RankSet::contains(int rank) const {
    const auto after = ranges_.upper_bound(rank);
    return after != ranges_.begin() && rank <= std::prev(after)->second;
}

std::vector<int> RankSet::among(std::vector<int> ranks) const {
    std::erase_if(ranks, [this](int rank) { return !contains(rank); });
    return ranks;
}

std::string_view describe(Operation operation) {
    static constexpr std::array<std::string_view, 8> kNames = {
        "a fence",          "a connect", "a disconnect",    "a group construct",
        "a group destruct", "a fence",   "a ring exchange", "a get"};
    const auto index = static_cast<size_t>(operation);
    return index < kNames.size() ? kNames[index] : "an operation";
}

std::vector<int> Group::among(StepId step, const std::vector<int>& step_ranks) const {
    const auto found = ranks.find(step);
    return found == ranks.end() ? std::vector<int>() : found->second.among(step_ranks);
}

std::vector<int> members_holding(const Layout& layout, const RankSet& ranks) {
    const bool all = ranks.is_all();
    std::vector<int> holders;
    for (size_t member = 0; member < layout.members.size(); ++member) {
        if (all || !ranks.among(layout.members[member].ranks()).empty()) {
            holders.push_back(static_cast<int>(member));
        }
    }
    return holders;
}

}  // namespace berth::pmi
