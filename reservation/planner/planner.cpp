#include "reservation/planner/planner.hpp"

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "reservation/environment/device_settings.hpp"
#include "reservation/planner/contexts.hpp"
#include "reservation/planner/refusal.hpp"
#include "reservation/planner/verbs_budget.hpp"

namespace berth {
namespace {

// Only an HFI with an active port counts, though one that asks for contexts hears of a dead one.
bool has_hfi_for(const Inventory& inventory, const Options& options) {
    return std::any_of(
        inventory.devices.begin(), inventory.devices.end(), [&](const Device& device) {
            return device.hfi && (device.active || options.sizes_contexts() || options.quota);
        });
}

// Such a step can do without the fabric, so it is never held up by it.
bool may_use_shared_memory(const StepRequest& request) {
    return request.asking == Asking::grant && request.nodes == 1 &&
           !request.options.asks_for_contexts() && !request.options.sizes_qps();
}

// Berth's provider opens no device for ranks that are all on one node.
bool opens_no_device(const StepRequest& request) {
    return may_use_shared_memory(request) && names_berth_provider(request.environment);
}

bool is_kept_off_hfi(const StepRequest& request) {
    const bool some_node_has_none = request.fabric && request.fabric->strands_hfis;
    return request.asking == Asking::grant && !request.options.sizes_contexts() &&
           (some_node_has_none || opens_no_device(request) || keeps_off_hfi(request.environment));
}

bool needs_qps(const StepRequest& request) {
    if (request.asking != Asking::grant) return request.asking == Asking::qps;
    return request.options.sizes_qps() ||
           !(opens_no_device(request) || keeps_off_verbs(request.environment));
}

// What a request takes: its need, out of a supply, and more than the least only up to `fair_share`.
struct Choice {
    ContextNeed need;
    const Supply* supply = nullptr;
    int fair_share = 0;
};

// The user's own settings stand where they fit in the quota. Beyond it a launch takes the least
// that it can run on, and a program that asks for several endpoints cannot run on less.
std::optional<Choice> choose_contexts(const Situation& at, const Allowance& allowance,
                                      const StepRequest& request, const Supply* beyond) {
    const Psm2Settings user = psm2_settings_in(request.environment);
    const ContextNeed plain = context_need(request, at.policy);
    ContextNeed preferred = with_user_settings(plain, user, at.inventory, allowance.ever);
    // A launch shares as tightly as its user's own cap has it do without Berth.
    if (user.cap && request.asking == Asking::contexts && preferred.max_share > 1) {
        preferred.max_share =
            std::clamp((plain.ranks + *user.cap - 1) / *user.cap, preferred.max_share, kMaxSharers);
    }
    // Ranks pass max_share no further than they must.
    const int least =
        request.may_crowd ? (plain.ranks + at.policy.max_share - 1) / at.policy.max_share : 0;
    const int share = std::max(least, part_of(allowance.quota, request, at.job));
    // A cap of the user's own takes the place of the step's part of the quota.
    const bool capped = preferred.each_hfi && *preferred.each_hfi <= allowance.share.most;
    const Supply* within = request.may_crowd ? nullptr : &allowance.share;
    for (const Choice& choice :
         {Choice{preferred, within, capped ? allowance.share.most : share},
          Choice{preferred, user.multi_ep ? beyond : nullptr}, Choice{plain, within, share},
          Choice{plain, beyond, least}, Choice{preferred, beyond, least}}) {
        if (choice.supply != nullptr && contexts_fit(at.inventory, choice.need, *choice.supply))
            return choice;
    }
    return std::nullopt;
}

Limit first_limit(const Situation& at, const Allowance& allowance, const StepRequest& request,
                  When when) {
    const Options& options = request.options;
    const bool now = when == When::now;
    const bool has_hfi = request.asking != Asking::qps && has_hfi_for(at.inventory, options);
    // A launch that claims runs on as much of the promise as the job has.
    if (has_hfi && options.quota && request.asking == Asking::grant) {
        const int held = total_of(allowance.entry.quota.contexts);
        if (*options.quota > (now ? held : std::max(held, allowance.most_promised)))
            return Limit::quota;
    }
    if (options.progress_cores >= std::ssize(request.cores)) return Limit::cores;
    if (may_use_shared_memory(request)) return Limit::none;
    if (has_hfi && !is_kept_off_hfi(request) &&
        !choose_contexts(at, allowance, request, &allowance.now) &&
        (now || !choose_contexts(at, allowance, request, &allowance.ever))) {
        return Limit::contexts;
    }
    if (!needs_qps(request)) return Limit::none;
    if (!qps_fit(request, now ? allowance.qps_now : allowance.qps_ever)) return Limit::qps;
    if (options.sizes_qps() && locked_memory_shortage(at.inventory, request))
        return Limit::locked_memory;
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

// Sizes the seats as if the step were alone, and reserves nothing. If it could never fit, its
// ranks get no seats, and so use shared memory.
void defer_contexts(Grant& grant, const Situation& at, const Allowance& allowance,
                    const StepRequest& request) {
    const auto choice = choose_contexts(at, allowance, request, &allowance.ever);
    grant.deferred = choice || is_kept_off_hfi(request);
    if (!grant.deferred && request.ranks.size() > 1) {
        grant.notes.push_back(fmt::format(
            "{} ranks need {} and the job may have {}, so they use shared memory",
            request.ranks.size(), count_of(context_need(request, at.policy).fewest(), "context"),
            allowance.ever.most));
    }
    if (!choice) return;
    Grant sized = grant;
    grant_contexts(sized, at.inventory, request, choice->need, *choice->supply, choice->fair_share);
    grant.seats = std::move(sized.seats);
}

void add_contexts(Grant& grant, const Situation& at, const Allowance& allowance,
                  const StepRequest& request) {
    const Inventory& inventory = at.inventory;
    const auto choice = choose_contexts(at, allowance, request,
                                        may_use_shared_memory(request) ? nullptr : &allowance.now);
    if (!choice || is_kept_off_hfi(request)) return defer_contexts(grant, at, allowance, request);
    grant_contexts(grant, inventory, request, choice->need, *choice->supply, choice->fair_share);
    note_sharing(grant, at.policy);
    for (const Device& device : inventory.devices) {
        if (!device.renamed() || !grant.resources.contexts.contains(device.name)) continue;
        grant.notes.push_back(fmt::format(
            "warning: the HFI {} has been renamed from hfi1_{}, and libpsm2 cannot see it; an "
            "admin can run `berth doctor` for the fix",
            device.name, device.unit));
    }
}

Grant make_grant(const Situation& at, const Allowance& allowance, const StepRequest& request) {
    Grant grant{.node = at.inventory.node,
                .job = at.job.id,
                .step = request.step,
                .uid = at.job.uid,
                .world = request.world,
                .seats = std::vector<Seat>(request.ranks.size()),
                .node_has_hfi = has_hfi_for(at.inventory, request.options),
                .several_nodes = request.nodes > 1,
                .fits_twice = fits_twice(allowance, request),
                .binds = at.policy.bind && request.asking == Asking::grant};
    add_cores(grant, at, request);
    if (grant.node_has_hfi && request.asking != Asking::qps)
        add_contexts(grant, at, allowance, request);
    if (needs_qps(request) && qps_fit(request, allowance.qps_now)) {
        grant_qps(grant, at.inventory, request, allowance, at.job);
    }
    if (const auto shortage = locked_memory_shortage(at.inventory, request);
        shortage && needs_qps(request)) {
        grant.notes.push_back("warning: " + *shortage);
    }
    for (RankGrant& rank : grant.ranks) {
        rank.step_contexts = total_of(grant.resources.contexts);
        rank.step_qps = total_of(grant.resources.qps);
    }
    return grant;
}

// The least that a busy request could start on, were it alone.
Resources least_for(const Situation& at, Allowance allowance, StepRequest request, Limit limit) {
    if (limit == Limit::quota) return {allowance.ever.contexts};
    allowance.share = {};
    allowance.now = allowance.ever;
    allowance.qps_now = allowance.qps_ever;
    request.part = Fraction{0, 1};
    return make_grant(at, allowance, request).resources;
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

bool fits_twice(const Allowance& allowance, const StepRequest& request) {
    return 2LL * request.most_ranks() <=
           std::min(allowance.ever.most, request.options.contexts.value_or(INT32_MAX));
}

Limit limit_on(const Situation& situation, const StepRequest& request, When when) {
    return first_limit(situation, allow(situation, request), request, when);
}

RankLimit max_ranks(const Situation& situation, const StepRequest& request) {
    const Allowance allowance = allow(situation, request);
    StepRequest trial{.nodes = 2,
                      .options = request.options,
                      .cores = request.cores,
                      .locked_memory = request.locked_memory,
                      .environment = request.environment,
                      .fabric = request.fabric,
                      .asking = request.asking,
                      .multi_ep = request.multi_ep};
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
    const Allowance allowance = allow(situation, request);
    const Limit now = first_limit(situation, allowance, request, When::now);
    Plan plan{allowance.entry, allowance.quota, allowance.verbs_share.verbs_objects};
    if (now == Limit::none) {
        plan.outcome = make_grant(situation, allowance, request);
        return plan;
    }
    const Limit ever = first_limit(situation, allowance, request, When::ever);
    const bool busy = ever == Limit::none;
    Refusal refusal = explain_refusal(situation, allowance, request, busy ? now : ever, busy);
    if (busy) refusal.wants = least_for(situation, allowance, request, now);
    plan.outcome = tl::unexpected(std::move(refusal));
    return plan;
}

Plan plan_claim(const Situation& at, StepRequest request, bool may_stay, bool may_wait) {
    Plan plan = plan_step(at, request);
    if (plan.outcome) return plan;
    if (may_stay) {
        request.options = {.contexts = 0, .qps = 0};
        Plan alone = plan_step(at, request);
        if (alone.outcome && request.asking == Asking::contexts && request.ranks.size() > 1) {
            alone.outcome->notes = {
                fmt::format("{} ranks use shared memory, as the job has too few contexts free",
                            request.ranks.size())};
        }
        return alone;
    }
    const Refusal& refusal = plan.outcome.error();
    if (refusal.limit != Limit::contexts || (refusal.busy && may_wait)) return plan;
    request.may_crowd = true;
    Plan crowded = plan_step(at, request);
    // If it is refused either way, the advice for max_share is the safer.
    return crowded.outcome || (crowded.outcome.error().busy && !refusal.busy) ? crowded : plan;
}

}  // namespace berth
