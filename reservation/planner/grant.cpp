#include "reservation/planner/grant.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"

namespace berth {

int Grant::sharers() const {
    int most = 0;
    for (const RankGrant& rank : ranks) most = std::max(most, rank.sharers);
    return most;
}

std::vector<int> Grant::cpus() const {
    std::set<int> used;
    for (const RankGrant& rank : ranks) used.insert(rank.cpus.begin(), rank.cpus.end());
    if (!ranks.empty()) used.insert(ranks[0].progress_cpus.begin(), ranks[0].progress_cpus.end());
    return {used.begin(), used.end()};
}

std::string Grant::summary() const {
    std::vector<std::string> parts;
    for (const auto& [device, count] : resources.contexts) {
        parts.push_back(fmt::format("{} on {}", count_of(count, "context"), device));
    }
    if (parts.empty())
        parts.emplace_back(deferred ? "no contexts until it opens one" : "no contexts");
    if (sharers() > 1) parts.push_back(fmt::format("up to {} ranks on each", sharers()));
    for (const auto& [device, count] : resources.qps) {
        parts.push_back(fmt::format("{} on {}", count_of(count, "queue pair"), device));
    }
    if (binds) parts.push_back("CPUs " + format_ranges(cpus()));
    return fmt::format("{}: {}", count_of(std::ssize(ranks), "rank"), join(parts, ", "));
}

}  // namespace berth
