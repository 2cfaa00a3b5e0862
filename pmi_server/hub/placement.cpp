#include "pmi_server/hub/placement.hpp"

#include <algorithm>

#include "common/hostlist.hpp"
#include "common/slurm_counts.hpp"
#include "common/text.hpp"

namespace berth::pmi {
namespace {

// "4(x2),1" is 4, 4, 1. Empty unless there are exactly `nodes` counts.
std::vector<int> expand_counts(std::string_view text, size_t nodes) {
    std::vector<int> counts;
    for (const CountRun& run : parse_count_runs(text).value_or(std::vector<CountRun>())) {
        counts.insert(counts.end(), run.nodes, run.count);
    }
    return counts.size() == nodes ? counts : std::vector<int>();
}

std::string short_host(std::string_view name) {
    return lower_case(name.substr(0, name.find('.')));
}

// "n1", "n1.example.org", or "n1:4" for four turns running.
Result<std::vector<const NodeShare*>> find_hosts(const App& app,
                                                 const std::vector<NodeShare>& allocation) {
    std::vector<const NodeShare*> turns;
    for (const std::string& host : app.hosts) {
        const std::string name = host.substr(0, host.find(':'));
        const auto count = name == host ? 1 : parse_number<int>(host.substr(name.size() + 1));
        auto node = std::find_if(allocation.begin(), allocation.end(),
                                 [&](const NodeShare& share) { return share.node == name; });
        if (node == allocation.end()) {
            node = std::find_if(allocation.begin(), allocation.end(), [&](const NodeShare& share) {
                return short_host(share.node) == short_host(name);
            });
        }
        if (node == allocation.end() || count.value_or(0) < 1) {
            return fail("'{}' is not a node of the allocation", printable(host));
        }
        const size_t wanted = turns.size() < kMaxSpawnRanks ? std::min(*count, app.count) : 0;
        turns.insert(turns.end(), wanted, &*node);
    }
    return turns;
}

Result<> place_app(const App& app, bool oversubscribe, const std::vector<NodeShare>& allocation,
                   std::map<std::string, int>& running, std::vector<std::string>& placed) {
    auto turns = find_hosts(app, allocation);
    if (!turns) return pass_on(turns);
    const size_t goal = placed.size() + app.count;
    const auto take = [&](const NodeShare& share, int limit) {
        if (placed.size() == goal || running[share.node] >= limit) return false;
        ++running[share.node];
        placed.push_back(share.node);
        return true;
    };
    if (turns->empty()) {
        for (const NodeShare& share : allocation) {
            while (take(share, share.tasks)) continue;
            turns->push_back(&share);
        }
    }
    for (const bool beyond_cpus : {false, oversubscribe}) {
        for (bool progress = true; std::exchange(progress, false);) {
            for (const NodeShare* share : *turns)
                progress |= take(*share, beyond_cpus ? INT_MAX : share->room);
        }
    }
    if (placed.size() == goal) return {};
    return tl::unexpected(Error{
        fmt::format(
            "{} of '{}' need a task's CPUs each, and {} free for {}. Allocate more tasks, or "
            "set the info key map_by to :OVERSUBSCRIBE",
            count_of(app.count, "rank"), printable(app.program),
            app.hosts.empty() ? "the allocation has CPUs" : "the hosts that were named have CPUs",
            app.count - (goal - placed.size())),
        ENOSPC});
}

}  // namespace

Result<std::vector<NodeShare>> read_allocation(const Environment& environment) {
    const auto variable = [&](const char* name) { return lookup(environment, name).value_or(""); };
    const auto nodes = expand_hostlist(variable("SLURM_JOB_NODELIST"));
    if (!nodes) return pass_on(nodes);
    const auto cpus = expand_counts(variable("SLURM_JOB_CPUS_PER_NODE"), nodes->size());
    if (cpus.empty())
        return fail("SLURM_JOB_NODELIST and SLURM_JOB_CPUS_PER_NODE do not describe an allocation");
    const auto tasks = expand_counts(variable("SLURM_TASKS_PER_NODE"), nodes->size());
    const int each = std::max(1, parse_number<int>(variable("SLURM_CPUS_PER_TASK")).value_or(1));
    std::vector<NodeShare> allocation;
    for (size_t i = 0; i < nodes->size(); ++i) {
        const int room = cpus[i] / each;
        allocation.push_back({(*nodes)[i], tasks.empty() ? room : tasks[i], room});
    }
    return allocation;
}

Result<std::vector<std::string>> place_ranks(const Spawn& spawn,
                                             const std::vector<NodeShare>& allocation,
                                             std::map<std::string, int> running) {
    int64_t total = 0;
    for (const App& app : spawn.child.apps) total += app.count > 0 ? app.count : INT_MAX;
    if (total < 1 || total > kMaxSpawnRanks) {
        return fail("a spawn may start from 1 to {} ranks, not {}", kMaxSpawnRanks, total);
    }
    std::vector<std::string> placed;
    for (const App& app : spawn.child.apps) {
        if (auto fitted = place_app(app, spawn.oversubscribe, allocation, running, placed);
            !fitted) {
            return pass_on(fitted);
        }
    }
    return placed;
}

}  // namespace berth::pmi
