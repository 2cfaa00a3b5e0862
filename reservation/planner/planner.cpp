#include "reservation/planner/planner.hpp"

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "reservation/planner/contexts.hpp"
#include "reservation/planner/refusal.hpp"
#include "reservation/planner/verbs_budget.hpp"

namespace berth {
namespace {

bool has_hfi(const Inventory& inventory) {
    return std::any_of(inventory.devices.begin(), inventory.devices.end(),
                       [](const Device& device) { return device.hfi; });
}

// Such a step can do without the fabric.
bool may_use_shared_memory(const StepRequest& request) {
    return request.nodes == 1 && !request.options.asks_for_contexts() && !request.options.qps;
}

ContextNeed preferred_need(const Situation& at, const Allowance& allowance,
                           const StepRequest& request) {
    return with_user_settings(context_need(request, at.policy),
                              psm2_settings_in(request.environment),
                              static_cast<int>(allowance.ever.contexts.size()));
}

Limit first_limit(const Situation& at, const Allowance& allowance, const StepRequest& request,
                  When when) {
    const Options& options = request.options;
    const bool now = when == When::now;
    if (has_hfi(at.inventory) && options.quota) {
        const int held = total_of(allowance.entry.quota.contexts);
        if (*options.quota > (now ? held : std::max(held, allowance.ceiling))) return Limit::quota;
    }
    if (options.progress_cores >= std::ssize(request.cores)) return Limit::cores;
    if (may_use_shared_memory(request)) return Limit::none;
    if (has_hfi(at.inventory)) {
        const auto fits = [&](const ContextNeed& need) {
            return contexts_fit(at.inventory, need, allowance.now) ||
                   contexts_fit(at.inventory, need, allowance.borrowable) ||
                   (!now && contexts_fit(at.inventory, need, allowance.ever));
        };
        if (!fits(context_need(request, at.policy)) &&
            !fits(preferred_need(at, allowance, request)))
            return Limit::contexts;
    }
    if (!qps_fit(request, now ? allowance.qps_now : allowance.qps_ever)) return Limit::qps;
    if (options.qps && locked_memory_shortage(at.inventory, request)) return Limit::locked_memory;
    return Limit::none;
}

void add_cores(Grant& grant, const Situation& at, const StepRequest& request) {
    // An HFI if there is one, since PSM2 is what Berth prefers.
    const Device* device = nullptr;
    for (const Device& other : at.inventory.devices) {
        if (other.active && (device == nullptr || (other.hfi && !device->hfi))) device = &other;
    }
    const CorePlan cores =
        plan_cores(at.inventory.topology, request, at.holdings,
                   device != nullptr ? device->cpus : std::vector<int>{}, at.policy.bind);
    for (size_t r = 0; r < request.ranks.size(); ++r) {
        grant.ranks.push_back({.rank = request.ranks[r].rank,
                               .cpus = cores.cpus[r],
                               .progress_cpus = cores.progress_cpus,
                               .oversubscribed = cores.oversubscribed,
                               .job_key = request.job_key});
    }
    if (cores.progress_cores < request.options.progress_cores) {
        grant.notes.push_back(fmt::format(
            "only {} of {} could be kept clear of the ranks' masks", cores.progress_cores,
            count_of(request.options.progress_cores.value_or(0), "progress core")));
    }
}

void note_sharing(Grant& grant, const Policy& policy) {
    const int sharers = grant.sharers();
    if (sharers <= 1) return;
    grant.notes.push_back(fmt::format("{} ranks share {}, up to {} on each", grant.ranks.size(),
                                      count_of(total_of(grant.resources.contexts), "context"),
                                      sharers));
    if (sharers > policy.max_share) {
        grant.notes.push_back(fmt::format(
            "warning: {} ranks on a context is above max_share={}; some builds of libpsm2 crash "
            "above 4",
            sharers, policy.max_share));
    }
}

void add_contexts(Grant& grant, const Situation& at, const Allowance& allowance,
                  const StepRequest& request) {
    const Inventory& inventory = at.inventory;
    const ContextNeed plain = context_need(request, at.policy);
    const ContextNeed preferred = preferred_need(at, allowance, request);
    const int share = step_share(total_of(allowance.entry.quota.contexts), request, at.job);

    if (contexts_fit(inventory, preferred, allowance.now)) {
        // A cap of the user's own takes the place of the step's share.
        const bool capped = preferred.each_hfi && *preferred.each_hfi <= allowance.now.most;
        grant_contexts(grant, inventory, request, preferred, allowance.now,
                       capped ? allowance.now.most : share);
    } else if (contexts_fit(inventory, plain, allowance.now)) {
        grant_contexts(grant, inventory, request, plain, allowance.now, share);
    } else if (!may_use_shared_memory(request)) {
        const bool plain_fits = contexts_fit(inventory, plain, allowance.borrowable);
        grant_contexts(grant, inventory, request, plain_fits ? plain : preferred,
                       allowance.borrowable, 0);
    }
    note_sharing(grant, at.policy);
    for (const Device& device : inventory.devices) {
        if (!device.renamed() || !grant.resources.contexts.contains(device.name)) continue;
        grant.notes.push_back(fmt::format(
            "warning: the HFI {} has been renamed from hfi1_{}, and libpsm2 cannot see it; an "
            "admin can run `berth doctor` for the fix",
            device.name, device.unit));
    }
    if (grant.resources.contexts.empty() && preferred.exactly != 0 && request.ranks.size() > 1) {
        grant.notes.push_back(fmt::format(
            "{} ranks need {} and the job has {} free, so they use shared memory",
            request.ranks.size(), count_of(plain.fewest(), "context"), allowance.now.most));
    }
}

Grant make_grant(const Situation& at, const Allowance& allowance, const StepRequest& request) {
    Grant grant{.node = at.inventory.node,
                .job = at.job.id,
                .step = request.step,
                .uid = at.job.uid,
                .world = request.world,
                .seats = std::vector<Seat>(request.ranks.size()),
                .node_has_hfi = has_hfi(at.inventory),
                .binds = at.policy.bind};
    add_cores(grant, at, request);
    if (grant.node_has_hfi) add_contexts(grant, at, allowance, request);
    if (qps_fit(request, allowance.qps_now)) {
        grant_qps(grant, at.inventory, request, allowance, at.job);
    }
    if (const auto shortage = locked_memory_shortage(at.inventory, request)) {
        grant.notes.push_back("warning: " + *shortage);
    }
    for (RankGrant& rank : grant.ranks) {
        rank.step_contexts = total_of(grant.resources.contexts);
        rank.step_qps = total_of(grant.resources.qps);
    }
    return grant;
}

Allowance allowance_in(const Situation& at, const StepRequest& request) {
    return allow(at.inventory, at.policy, at.holdings, at.job, request.options.quota);
}

}  // namespace

const char* name_of(Limit limit) {
    return std::array{
        "none", "quota", "contexts", "queue pairs", "locked memory", "cores"}[static_cast<size_t>(
        limit)];
}

StepRequest plain_request(int ranks, int cores, int nodes) {
    StepRequest request{.nodes = nodes,
                        .world = static_cast<int>(std::min(1LL * ranks * nodes, 1LL << 30))};
    for (int rank = 0; rank < ranks; ++rank) request.ranks.push_back({.rank = rank});
    for (int core = 0; core < cores; ++core) request.cores.push_back(core);
    return request;
}

Limit limit_on(const Situation& situation, const StepRequest& request, When when) {
    return first_limit(situation, allowance_in(situation, request), request, when);
}

RankLimit max_ranks(const Situation& situation, const StepRequest& request) {
    const Allowance allowance = allowance_in(situation, request);
    StepRequest trial{.nodes = 2,
                      .options = request.options,
                      .cores = request.cores,
                      .locked_memory = request.locked_memory,
                      .environment = request.environment};
    // Doubling first keeps the trials, and their memory, in proportion to the answer.
    RankLimit most;
    int too_many = kMaxRanksPerNode + 1;
    while (most.ranks + 1 < too_many) {
        const int ranks = std::min(2 * most.ranks + 1, (most.ranks + too_many) / 2);
        trial.ranks.resize(ranks);
        const Limit limit = first_limit(situation, allowance, trial, When::ever);
        if (limit == Limit::none) {
            most.ranks = ranks;
        } else {
            too_many = ranks;
            most.limit = limit;
        }
    }
    return most;
}

Plan plan_step(const Situation& situation, const StepRequest& request) {
    const Allowance allowance = allowance_in(situation, request);
    const Limit now = first_limit(situation, allowance, request, When::now);
    if (now == Limit::none) return {allowance.entry, make_grant(situation, allowance, request)};
    const Limit ever = first_limit(situation, allowance, request, When::ever);
    const bool busy = ever == Limit::none;
    return {allowance.entry, tl::unexpected(explain_refusal(situation, allowance, request,
                                                            busy ? now : ever, busy))};
}

}  // namespace berth
