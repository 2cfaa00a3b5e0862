#include "reservation/planner/launcher.hpp"

#include <algorithm>
#include <cmath>

#include "common/text.hpp"
#include "reservation/planner/contexts.hpp"

namespace berth {
namespace {

// libpsm2 has one cap for all HFIs, and each rank picks its own HFI. So the ranks either use all
// HFIs under an even part of `contexts`, or are pinned to the one that has most. Either way libpsm2
// divides all of the node's ranks by that cap, so it must be no less than `least`.
void set_cap(LauncherCap& cap, const Inventory& inventory, const Supply& ever, int contexts,
             int least) {
    int smallest = INT32_MAX;
    int largest = 0;
    int active = 0;
    std::optional<int> best;
    for (const Device& device : inventory.devices) {
        if (!device.hfi || !device.active) continue;
        ++active;
        const int most = amount_on(ever.contexts, device.name);
        smallest = std::min(smallest, most);
        if (most > largest) best = device.unit;
        largest = std::max(largest, most);
    }
    cap.node_has_hfi = active > 0;
    contexts = std::min(std::max(contexts, least), ever.most);
    if (active == 0 || contexts == 0) return;
    const int even = std::min(smallest, contexts / active);
    const bool spreads = even >= least && even * active >= std::min(contexts, largest) - active + 1;
    cap.each_hfi = spreads ? even : std::min(contexts, largest);
    cap.hfis = spreads ? active : 1;
    if (!spreads && active > 1) cap.unit = best;
}

void weigh_ranks(LauncherCap& cap, const Situation& situation, const ContextNeed& need, int most) {
    // Ranks on one node that may have no contexts use shared memory.
    if (!cap.node_has_hfi || cap.wants_none || (!cap.several_nodes && most == 0)) return;
    if (need.fewest() <= most) {
        const int contexts = std::max(cap.contexts(), need.fewest());
        cap.sharers = (cap.ranks + contexts - 1) / contexts;
        return;
    }
    cap.shortage = fmt::format(
        "{} cannot fit on {}: the job's {} there can hold {}", count_of(cap.ranks, "task"),
        situation.inventory.node, count_of(most, "context"),
        count_of(1LL * need.max_share * (most / (need.endpoints * need.rails)), "rank"));
}

}  // namespace

LauncherCap plan_launcher(const Situation& situation, const Allowance& allowance,
                          const StepRequest& request) {
    const Job& job = situation.job;
    const ContextNeed need = context_need(request, situation.policy);
    LauncherCap cap{
        .quota = allowance.quota,
        .endpoints = need.endpoints,
        .ranks = need.ranks,
        .fits_twice = fits_twice(allowance, request),
        .oversubscribed = need.ranks > job.cores * situation.inventory.topology.threads_per_core(),
        .several_nodes = request.nodes > 1,
        .wants_none = request.options.contexts == 0,
        .world = request.world};
    const int share = request.options.contexts.value_or(part_of(allowance.quota, request, job));
    set_cap(cap, situation.inventory, allowance.ever, share, cap.wants_none ? 0 : need.fewest());
    if (!allowance.verbs_share.qps.empty()) {
        const int qps = part_of(total_of(allowance.verbs_share.qps), request, job);
        cap.qps_each = qps / cap.ranks;
        // Each of a node's world / nodes ranks has one for every peer, and one for datagrams.
        cap.largest_mesh = std::max(1, static_cast<int>(std::sqrt(1.0 * qps * request.nodes)));
    }
    weigh_ranks(cap, situation, need, allowance.ever.most);
    return cap;
}

}  // namespace berth
