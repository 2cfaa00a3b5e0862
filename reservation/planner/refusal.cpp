#include "reservation/planner/refusal.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/planner/contexts.hpp"
#include "reservation/planner/verbs_budget.hpp"

namespace berth {
namespace {

constexpr size_t kMostHoldersNamed = 4;

// "n0 hfi1_0", naming the live devices that have `kind`.
std::string place_of(const Situation& at, Amounts Resources::*kind) {
    std::vector<std::string> names;
    for (const Device& device : at.inventory.devices) {
        const bool has = kind == &Resources::contexts ? device.hfi && device.active
                                                      : usable_qps(device, at.policy) > 0;
        if (has) names.push_back(device.name);
    }
    return names.empty() ? at.inventory.node : at.inventory.node + " " + join(names, "+");
}

// " Step 812.2 holds 4 and job 811 holds 2."
std::string holders_of(const Situation& at, Amounts Resources::*kind) {
    std::vector<std::string> holders;
    for (const StepEntry& step : at.holdings.steps) {
        const int held = total_of(step.grant.*kind);
        if (step.job != at.job.id || held == 0) continue;
        holders.push_back(fmt::format("step {} holds {}", step_name(step.job, step.step), held));
    }
    for (const auto& [job, held] : at.holdings.held_by_job()) {
        const int count = total_of(held.resources.*kind);
        if (job != at.job.id && count > 0) {
            holders.push_back(fmt::format("job {} holds {}", job, count));
        }
    }
    if (holders.size() > kMostHoldersNamed) {
        const size_t more = holders.size() - kMostHoldersNamed;
        holders.resize(kMostHoldersNamed);
        holders.push_back(fmt::format("{} more hold the rest", more));
    }
    if (kind == &Resources::contexts) {
        int outside = -total_of(at.holdings.granted().contexts);
        for (const Device& device : at.inventory.devices) outside += device.contexts - device.free;
        if (outside > 0) {
            holders.push_back(fmt::format("processes with no grant have {} open", outside));
        }
    }
    if (holders.empty()) return "";
    holders[0][0] = static_cast<char>(std::toupper(holders[0][0]));
    return " " + join(holders, ", ") + ".";
}

int all_usable_contexts(const Situation& at) {
    int usable = 0;
    for (const Device& device : at.inventory.devices) usable += usable_contexts(device, at.policy);
    return usable;
}

// "has 6", or "the job's quota is 3 of 6 (its share, with 8 of 16 cores)".
std::string limit_phrase(const Situation& at, const Allowance& allowance, int most) {
    const int usable = all_usable_contexts(at);
    if (most >= usable) {
        const int kept = at.policy.keep_free;
        return fmt::format("has {}{}", usable,
                           kept > 0 ? fmt::format(" (keep_free={})", kept) : "");
    }
    return fmt::format("the job may have {} of its {} ({})", most, usable,
                       most < allowance.ceiling ? "its --hfi-quota" : allowance.reason);
}

std::string context_reason(const Situation& at, const Allowance& allowance,
                           const StepRequest& request, bool busy) {
    const ContextNeed need = context_need(request, at.policy);
    const std::string place = place_of(at, &Resources::contexts);
    std::string why = need.endpoints > 1        ? fmt::format("{} endpoints each", need.endpoints)
                      : request.options.job_key ? "private ones, as the step shares a key"
                      : need.exactly            ? "PSM2 puts at most 8 on a context"
                                                : fmt::format("max_share={}", need.max_share);
    if (need.rails > 1) why += fmt::format(", on {} rails", need.rails);
    const std::string ranks = count_of(need.ranks, "rank");
    if (need.exactly && *need.exactly < need.fewest()) {
        return fmt::format("{} needs {} for {} ({}), and --hfi-contexts is {}.", place,
                           count_of(need.fewest(), "context"), ranks, why, *need.exactly);
    }
    const int wanted = need.exactly.value_or(need.fewest());
    const Supply& supply = busy ? allowance.borrowable : allowance.ever;
    std::string have = busy ? fmt::format("the job has {} free", supply.most)
                            : limit_phrase(at, allowance, supply.most);
    if (wanted <= supply.most) {
        have += fmt::format(", of which {} can serve ranks of that shape",
                            context_capacity(at.inventory, need, supply));
    }
    return fmt::format("{} needs {} for {} ({}), and {}.", place, count_of(wanted, "context"),
                       ranks, need.exactly ? "--hfi-contexts" : why, have);
}

std::string qp_reason(const Situation& at, const Allowance& allowance, const StepRequest& request,
                      bool busy) {
    const int ranks = static_cast<int>(request.ranks.size());
    const int asked = request.options.qps.value_or(ranks);
    const std::string have =
        asked < ranks ? fmt::format("--verbs-qps is {}", asked)
        : busy        ? fmt::format("the job has {} free", total_of(allowance.qps_now))
                      : fmt::format("the job's share is {}", total_of(allowance.qps_ever));
    return fmt::format("{} needs {} for {}, and {}.", place_of(at, &Resources::qps),
                       count_of(std::max(asked, ranks), "queue pair"), count_of(ranks, "rank"),
                       have);
}

std::string reason_for(const Situation& at, const Allowance& allowance, const StepRequest& request,
                       Limit limit, bool busy) {
    const std::string& node = at.inventory.node;
    if (limit == Limit::cores) {
        return fmt::format("{} needs {} and one for the ranks, and the step has {}.", node,
                           count_of(request.options.progress_cores.value_or(0), "progress core"),
                           count_of(std::ssize(request.cores), "core"));
    }
    if (limit == Limit::locked_memory) {
        return fmt::format("{}: {}.", node,
                           locked_memory_shortage(at.inventory, request).value_or(""));
    }
    if (limit == Limit::qps) {
        return qp_reason(at, allowance, request, busy) +
               (busy ? holders_of(at, &Resources::qps) : "");
    }
    std::string reason =
        limit == Limit::contexts
            ? context_reason(at, allowance, request, busy)
            : fmt::format(
                  "{} needs {} for --hfi-quota, and {}.", place_of(at, &Resources::contexts),
                  count_of(request.options.quota.value_or(0), "context"),
                  busy ? fmt::format("the job has {}", total_of(allowance.entry.quota.contexts))
                       : limit_phrase(at, allowance, allowance.ceiling));
    if (busy) reason += holders_of(at, &Resources::contexts);
    for (const Device& device : at.inventory.devices) {
        if (device.hfi && !device.active) reason += fmt::format(" {} is down.", device.name);
    }
    return reason;
}

// The largest value of one option, up to `most`, with which the step fits.
void suggest_count(std::vector<std::string>& found, const Situation& at, const StepRequest& request,
                   When when, const char* name, std::optional<int> Options::*field, int most,
                   int least) {
    StepRequest trial = request;
    // Contexts are lost to rails and endpoints a few at a time, so a short descent finds them.
    for (int value = most; value >= std::max(least, most - 256); --value) {
        trial.options.*field = value;
        if (limit_on(at, trial, when) == Limit::none) {
            found.push_back(fmt::format("--{}={}", name, value));
            return;
        }
    }
}

void suggest_counts(std::vector<std::string>& found, const Situation& at,
                    const Allowance& allowance, const StepRequest& request, When when) {
    const Options& asked = request.options;
    const bool now = when == When::now;
    const auto suggest = [&](const char* name, std::optional<int> Options::*field, int most,
                             int least) {
        if (asked.*field) suggest_count(found, at, request, when, name, field, most, least);
    };
    const int ranks = static_cast<int>(request.ranks.size());
    const int contexts = (now ? allowance.borrowable : allowance.ever).most;
    const long long endpoints = 1LL * ranks * asked.endpoints.value_or(1) * asked.rails.value_or(1);
    const int qps = total_of(now ? allowance.qps_now : allowance.qps_ever);
    const int quota = now ? total_of(allowance.entry.quota.contexts) : allowance.ceiling;
    const int cores = static_cast<int>(request.cores.size());
    suggest("hfi-contexts", &Options::contexts,
            static_cast<int>(std::min<long long>(
                contexts, std::max<long long>(asked.contexts.value_or(0), endpoints))),
            1);
    suggest("hfi-endpoints-per-task", &Options::endpoints,
            std::min(asked.endpoints.value_or(1), contexts), 1);
    suggest("hfi-rails", &Options::rails, asked.rails.value_or(1), 1);
    suggest("verbs-qps", &Options::qps, std::min(qps, std::max(asked.qps.value_or(0), ranks)), 1);
    suggest("hfi-quota", &Options::quota, quota, 1);
    suggest("progress-cores", &Options::progress_cores,
            std::min(asked.progress_cores.value_or(0), cores - 1), 0);
}

// Options that change the job, and with it the quota.
void suggest_allocations(std::vector<std::string>& found, const Situation& at,
                         const StepRequest& request, int max_here) {
    const Holdings empty;
    Situation larger{at.inventory, at.policy, empty, at.job};
    larger.job.gres = all_usable_contexts(at);
    std::string option = fmt::format("--gres={}:{}", at.policy.gres, larger.job.gres);
    if (at.policy.gres.empty()) {
        larger.job.cores = at.inventory.schedulable_cores;
        option = "--exclusive";
    }
    const int max_larger = max_ranks(larger, request).ranks;
    const bool larger_fits = max_larger >= std::ssize(request.ranks);
    if (!request.own_allocation) {
        if (max_here > 0) found.push_back(fmt::format("--ntasks-per-node={}", max_here));
        if (larger_fits) found.push_back(option + " on the job");
    } else if (larger_fits) {
        found.push_back(option);
    } else if (max_larger > 0) {
        // Fewer tasks alone would shrink the job, and its share with it.
        found.push_back(fmt::format("--ntasks-per-node={} {}", max_larger, option));
    }
}

}  // namespace

Refusal explain_refusal(const Situation& situation, const Allowance& allowance,
                        const StepRequest& request, Limit limit, bool busy) {
    Refusal refusal{.busy = busy,
                    .limit = limit,
                    .reason = reason_for(situation, allowance, request, limit, busy),
                    .max_ranks = max_ranks(situation, request).ranks};
    suggest_counts(refusal.options, situation, allowance, request, busy ? When::now : When::ever);
    if (busy) return refusal;
    suggest_allocations(refusal.options, situation, request, refusal.max_ranks);
    if (limit != Limit::contexts) return refusal;
    StepRequest without = request;
    without.options.contexts = 0;
    if (allowance.ever.most == 0 && limit_on(situation, without, When::ever) == Limit::none) {
        refusal.options.emplace_back("--hfi-contexts=0 if the program does not use Omni-Path");
    }
    const int usable = all_usable_contexts(situation);
    if (usable > 0 && usable < situation.inventory.schedulable_cores) {
        refusal.for_admin = "An admin can raise num_user_contexts.";
    }
    return refusal;
}

}  // namespace berth
