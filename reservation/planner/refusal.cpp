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

std::string sentence(const std::vector<std::string>& clauses) {
    std::string text = join(clauses, ", ");
    if (text.empty()) return "";
    text[0] = static_cast<char>(std::toupper(text[0]));
    return " " + text + ".";
}

struct Holder {
    std::string name;
    int count = 0;
    const char* remark = nullptr;
};

// The job's own steps first, since the user can do most about those.
std::vector<Holder> holders_of(const Situation& at, Amounts Resources::*kind) {
    std::map<uint32_t, int> own;
    for (const StepEntry& step : at.holdings.steps) {
        if (step.job == at.job.id) own[step.step] += total_of(step.grant.*kind);
    }
    std::vector<Holder> holders;
    for (const auto& [step, count] : own) {
        if (count > 0)
            holders.push_back({"step " + step_name(at.job.id, step), count, "is your own"});
    }
    for (const auto& [job, held] : at.holdings.held_by_job()) {
        const int count = total_of(held.resources.*kind);
        if (job == at.job.id || count == 0) continue;
        const bool is_named = holders.size() < kMostHoldersNamed;
        const bool suspended = is_named && at.is_suspended && at.is_suspended(job);
        holders.push_back({fmt::format("job {}", job), count,
                           suspended ? "is suspended, and gives nothing back until it ends"
                           : held.uid == at.job.uid ? "is your own"
                                                    : nullptr});
    }
    return holders;
}

// " Step 812.2 holds 4, job 811 holds 2. Step 812.2 is your own."
std::string who_holds(const Situation& at, const StepRequest& request, Amounts Resources::*kind) {
    const std::vector<Holder> holders = holders_of(at, kind);
    std::vector<std::string> counts;
    std::string remarks;
    for (const Holder& holder : holders) {
        if (counts.size() == kMostHoldersNamed) {
            counts.push_back(fmt::format("{} more hold the rest", holders.size() - counts.size()));
            break;
        }
        counts.push_back(fmt::format("{} holds {}", holder.name, holder.count));
        if (holder.remark != nullptr) remarks += sentence({holder.name + " " + holder.remark});
    }
    int unclaimed = total_of(at.occupancy.outside);
    if (const auto own = at.occupancy.in_promise.find(at.job.id);
        own != at.occupancy.in_promise.end()) {
        unclaimed += total_of(own->second);
    }
    if (kind == &Resources::contexts && unclaimed > 0) {
        counts.push_back(fmt::format("processes with no grant have {} open", unclaimed));
    }
    const auto ahead = std::count_if(
        at.holdings.steps.begin(), at.holdings.steps.end(), [&](const StepEntry& step) {
            return step.waiting && step.queued_ms < request.queued_ms &&
                   !(step.wants.*kind).empty();
        });
    if (ahead > 0)
        remarks += sentence({fmt::format("{} asked first", count_of(ahead, "waiting step"))});
    return sentence(counts) + remarks;
}

// "has 6", or "the job's quota is 3 of 6 (its share, with 8 of 16 cores)".
std::string limit_phrase(const Situation& at, int most, const std::string& reason) {
    const int usable = usable_contexts(at.inventory, at.policy);
    if (most >= usable) {
        const int kept = at.policy.keep_free;
        return fmt::format("has {}{}", usable,
                           kept > 0 ? fmt::format(" (keep_free={})", kept) : "");
    }
    return fmt::format("the job may have {} of its {} ({})", most, usable, reason);
}

std::string context_reason(const Situation& at, const Allowance& allowance,
                           const StepRequest& request, bool busy) {
    const ContextNeed need = context_need(request, at.policy);
    const std::string place = place_of(at, &Resources::contexts);
    std::string why = need.endpoints > 1        ? fmt::format("{} endpoints each", need.endpoints)
                      : request.options.job_key ? "private ones, as the step shares a key"
                      : request.multi_ep && need.opx ? "OPX takes one for each"
                      : request.multi_ep             ? "private ones, under PSM2_MULTI_EP"
                      : need.exactly || request.may_crowd
                          ? fmt::format("{} puts at most 8 on a context", need.opx ? "OPX" : "PSM2")
                          : fmt::format("max_share={}", need.max_share);
    if (need.rails > 1) why += fmt::format(", on {} rails", need.rails);
    const std::string ranks = count_of(need.ranks, "rank");
    if (need.exactly && *need.exactly < need.fewest()) {
        return fmt::format("{} needs {} for {} ({}), and --hfi-contexts is {}.", place,
                           count_of(need.fewest(), "context"), ranks, why, *need.exactly);
    }
    const int wanted = need.exactly.value_or(need.fewest());
    const Supply& supply = busy ? allowance.now : allowance.ever;
    std::string have =
        busy ? fmt::format("the job has {} free", supply.most)
             : limit_phrase(at, supply.most,
                            supply.most < allowance.ceiling ? "its --hfi-quota" : allowance.reason);
    if (wanted <= supply.most) {
        have += fmt::format(", of which {} can serve ranks of that shape",
                            context_capacity(at.inventory, need, supply));
    }
    return fmt::format("{} needs {} for {} ({}), and {}.", place, count_of(wanted, "context"),
                       ranks, need.exactly ? "--hfi-contexts" : why, have);
}

std::string qp_reason(const Situation& at, const Allowance& allowance, const StepRequest& request,
                      bool busy) {
    if (auto shortage = rail_shortage(at, allowance, request, busy)) return *shortage;
    const int ranks = static_cast<int>(request.ranks.size());
    const int asked = request.options.qps.value_or(ranks);
    const std::string have =
        asked < ranks ? fmt::format("--verbs-qps is {}", asked)
        : busy        ? fmt::format("the job has {} free", total_of(allowance.qps_now))
               : fmt::format("{} {}", at.policy.borrow == Borrow::no ? "the job's share is" : "has",
                             total_of(allowance.qps_ever));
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
               (busy ? who_holds(at, request, &Resources::qps) : "");
    }
    std::string reason =
        limit == Limit::contexts
            ? context_reason(at, allowance, request, busy)
            : fmt::format(
                  "{} needs {} for --hfi-quota, and {}.", place_of(at, &Resources::contexts),
                  count_of(request.options.quota.value_or(0), "context"),
                  busy ? fmt::format("the job has {}", total_of(allowance.entry.quota.contexts))
                       : limit_phrase(at, allowance.most_promised, allowance.promise_reason));
    if (busy) reason += who_holds(at, request, &Resources::contexts);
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
    const int contexts = (now ? allowance.now : allowance.ever).most;
    const long long endpoints = 1LL * ranks * asked.endpoints.value_or(1) * asked.rails.value_or(1);
    const int qps = total_of(now ? allowance.qps_now : allowance.qps_ever);
    const int quota = now ? total_of(allowance.entry.quota.contexts) : allowance.most_promised;
    const int cores = static_cast<int>(request.cores.size());
    suggest("hfi-contexts", &Options::contexts,
            static_cast<int>(std::min<long long>(
                contexts, std::max<long long>(asked.contexts.value_or(0), endpoints))),
            1);
    suggest("hfi-endpoints-per-task", &Options::endpoints,
            std::min(asked.endpoints.value_or(1), contexts), 1);
    suggest("hfi-rails", &Options::rails, asked.rails.value_or(1), 1);
    suggest("verbs-qps", &Options::qps,
            std::min(qps, std::max(asked.qps.value_or(0), least_qps(request))), 1);
    suggest("verbs-rails", &Options::verbs_rails, asked.verbs_rails.value_or(1), 1);
    suggest("hfi-quota", &Options::quota, quota, 1);
    suggest("progress-cores", &Options::progress_cores,
            std::min(asked.progress_cores.value_or(0), cores - 1), 0);
}

// Options that change the job, and with it the quota.
void suggest_allocations(std::vector<std::string>& found, const Situation& at,
                         const StepRequest& request, int max_here) {
    const Holdings empty;
    Situation larger{at.inventory, at.policy, empty, at.job};
    larger.job.gres = usable_contexts(at.inventory, at.policy);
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
    if (!busy) suggest_allocations(refusal.options, situation, request, refusal.max_ranks);
    if (limit != Limit::contexts) return refusal;

    // A launch that claims has opened PSM2, so it is no such program.
    StepRequest without = request;
    without.options.contexts = 0;
    if (request.asking == Asking::grant &&
        limit_on(situation, without, busy ? When::now : When::ever) == Limit::none) {
        refusal.options.emplace_back("--hfi-contexts=0 if the program does not use Omni-Path");
    }
    const int usable = usable_contexts(situation.inventory, situation.policy);
    if (!busy && usable > 0 && usable < situation.inventory.schedulable_cores) {
        refusal.for_admin = "An admin can raise num_user_contexts.";
    }
    return refusal;
}

}  // namespace berth
