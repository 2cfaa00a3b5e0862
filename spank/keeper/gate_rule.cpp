#include "spank/keeper/gate_rule.hpp"

#include <algorithm>
#include <set>

namespace berth::keeper {
namespace {

int contexts_open(const std::vector<Opening>& openings, int unit) {
    std::set<std::string> shared;
    int contexts = 0;
    for (const Opening& opening : openings) {
        if (opening.unit == unit && (opening.group.empty() || shared.insert(opening.group).second))
            ++contexts;
    }
    return contexts;
}

}  // namespace

Result<GateAnswer> ask_gate(const Step& step, Storage& storage, const GateQuestion& question) {
    const Opening& opening = question.opening;
    const Device* device = step.inventory.find_hfi(opening.unit);
    if (device == nullptr) return GateAnswer{};
    const auto transaction = storage.begin();
    if (!transaction) return pass_on(transaction);
    const Situation at = (*transaction)->situation();
    const Allowance allowance = allow(at, unbound_request(step, 1));

    JobEntry job = allowance.entry;
    std::erase_if(job.openings, [&](const Opening& old) {
        return (old.process == opening.process && old.fd == opening.fd) ||
               !question.is_still_open(old);
    });
    // The driver would refuse so many, and each is looked at under the lock.
    if (std::count_if(job.openings.begin(), job.openings.end(), [&](const Opening& old) {
            return old.unit == opening.unit;
        }) > int64_t{kMaxSharers} * device->contexts) {
        return GateAnswer{.passes = false, .limit = device->contexts};
    }
    const int before = contexts_open(job.openings, opening.unit);
    job.openings.push_back(opening);
    const Resources taken = at.holdings.taken_by(job.job);
    GateAnswer answer{.limit = std::max(amount_on(job.quota.contexts, device->name),
                                        amount_on(taken.contexts, device->name))};
    const bool needs_more =
        contexts_open(job.openings, opening.unit) > std::max(answer.limit, before);
    // A promise is all that its job may have, and the driver may not yet show it spent.
    if (needs_more &&
        (question.may_claim == 0 || !job.quota.contexts.empty() ||
         total_of(taken.contexts) >= std::max(question.may_claim, allowance.quota) ||
         allowance.now.most == 0 || amount_on(allowance.now.contexts, device->name) == 0)) {
        return answer;
    }

    const StepEntry* earlier = at.holdings.find_step(question.claim);
    if (needs_more || earlier != nullptr) {
        StepEntry claim = earlier != nullptr ? *earlier : question.claim;
        if (needs_more) ++claim.grant.contexts[device->name];
        if (earlier == nullptr) answer.first_claim = claim.grant;
        std::erase_if(claim.tasks, [&](const Process& task) {
            return task == opening.process ||
                   std::none_of(job.openings.begin(), job.openings.end(),
                                [&](const Opening& open) { return open.process == task; });
        });
        claim.tasks.push_back(opening.process);
        claim.ranks = static_cast<int>(claim.tasks.size());
        if (const auto stored = (*transaction)->store(claim, {}); !stored) return pass_on(stored);
    }
    answer.passes = true;
    return (*transaction)->store(job).map([&] { return answer; });
}

}  // namespace berth::keeper
