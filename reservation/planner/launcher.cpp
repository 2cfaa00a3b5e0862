#include "reservation/planner/launcher.hpp"

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "reservation/planner/verbs_budget.hpp"

namespace berth {
namespace {

constexpr std::array<std::string_view, 8> kMpirunPrograms{
    "mpirun", "mpiexec",         "mpiexec.hydra",      "orted",
    "prted",  "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy"};

// libpsm2 has one cap for all HFIs, and each rank picks its own HFI. So the ranks either use all
// HFIs under the smallest part of the quota, or are pinned to the HFI with the largest.
void set_cap(LauncherCap& cap, const Inventory& inventory, const Amounts& quota) {
    int smallest = INT32_MAX;
    int largest = 0;
    int active = 0;
    for (const Device& device : inventory.devices) {
        cap.node_has_hfi |= device.hfi;
        if (!device.hfi || !device.active) continue;
        ++active;
        const int part = amount_on(quota, device.name);
        smallest = std::min(smallest, part);
        if (part > largest) cap.unit = device.unit;
        largest = std::max(largest, part);
    }
    if (active > 1 && smallest * active >= largest) {
        cap.each_hfi = smallest;
        cap.hfis = active;
        cap.unit.reset();
    } else {
        cap.each_hfi = largest;
        cap.hfis = largest > 0 ? 1 : 0;
    }
}

void weigh_ranks(LauncherCap& cap, const Situation& situation, int ranks) {
    const int contexts = cap.each_hfi * cap.hfis;
    // Ranks on one node with no contexts at all use shared memory.
    if (!cap.node_has_hfi || (!cap.several_nodes && contexts == 0)) return;
    const int holds =
        cap.endpoints > 1 ? contexts / cap.endpoints : contexts * situation.policy.max_share;
    if (ranks <= holds) {
        cap.sharers = (ranks + contexts - 1) / std::max(contexts, 1);
        return;
    }
    cap.shortage = fmt::format("{} cannot fit on {}: the job's {} there can hold {}",
                               count_of(ranks, "task"), situation.inventory.node,
                               count_of(contexts, "context"), count_of(holds, "rank"));
}

}  // namespace

bool may_start_ranks(const StepShape& shape) {
    const std::string_view program =
        std::string_view(shape.command).substr(shape.command.rfind('/') + 1);
    return shape.step == kBatchStep || shape.external_launcher ||
           std::find(kMpirunPrograms.begin(), kMpirunPrograms.end(), program) !=
               kMpirunPrograms.end();
}

bool is_parallel(const StepShape& shape, const Options& options) {
    if (may_start_ranks(shape) || shape.step == kInteractiveStep || shape.pty) return false;
    // Every step of a job inherits its --hfi-quota, so only the srun that made the job means it.
    return shape.has_mpi_type || options.pmi == true || options.asks_for_contexts() ||
           options.qps || options.progress_cores || (options.quota && shape.own_allocation) ||
           (shape.nodes > 1 && shape.tasks >= 2 * shape.nodes);
}

LauncherCap plan_launcher(const Situation& situation, const Allowance& allowance,
                          const StepRequest& request, std::optional<int> tasks) {
    const Resources& quota = allowance.entry.quota;
    const auto& cores = situation.inventory.topology.cores;
    const int threads = cores.empty() ? 1 : static_cast<int>(cores[0].cpus.size());
    LauncherCap cap{
        .quota = total_of(quota.contexts),
        .endpoints = request.options.endpoints.value_or(1),
        .ranks = std::max({1, tasks.value_or(0), situation.job.cores / request.cpus_per_task}),
        .oversubscribed = tasks > situation.job.cores * threads,
        .several_nodes = situation.job.several_nodes,
        .world = request.world};
    set_cap(cap, situation.inventory, quota.contexts);
    if (!quota.qps.empty()) cap.qps_each = total_of(quota.qps) / cap.ranks;
    weigh_ranks(cap, situation, tasks.value_or(cap.ranks));
    if (!tasks) return cap;

    const std::string& node = situation.inventory.node;
    if (cap.node_has_hfi && request.options.quota > cap.quota) {
        cap.notes.push_back(fmt::format("warning: --hfi-quota={}, but the job has {} on {}",
                                        request.options.quota.value_or(0),
                                        count_of(cap.quota, "context"), node));
    }
    if (!cap.shortage.empty()) {
        cap.notes.push_back(fmt::format(
            "warning: {}. Start fewer on this node, or ask for more with {}.", cap.shortage,
            situation.policy.gres.empty() ? "--exclusive"
                                          : "--gres=" + situation.policy.gres + ":N"));
    }
    if (const auto shortage = locked_memory_shortage(situation.inventory, request);
        shortage && cap.several_nodes) {
        cap.notes.push_back(fmt::format("warning: {}: {}", node, *shortage));
    }
    return cap;
}

}  // namespace berth
