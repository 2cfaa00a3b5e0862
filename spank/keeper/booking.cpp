#include "spank/keeper/booking.hpp"

#include "common/text.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {

LauncherCap idle_cap(const Step& step) {
    const Holdings none;
    const Situation idle{step.inventory, step.policy, none, step.job};
    const StepRequest request = unbound_request(step, expected_ranks(step));
    return plan_launcher(idle, allow(idle, request), request);
}

Result<> keep_promise(Transaction& transaction, const JobEntry& promise) {
    const bool has_entry = transaction.situation().holdings.find_job(promise.job) != nullptr;
    if (!has_entry && !promise.asked && promise.quota == Resources{}) return {};
    return transaction.store(promise);
}

Decision decision_for(const Result<Plan>& attempt) {
    if (!attempt) return {.outcome = StepOutcome::unmanaged, .reason = attempt.error().message};
    if (const auto& grant = attempt->outcome) {
        std::vector<std::string> account{grant->summary()};
        account.insert(account.end(), grant->notes.begin(), grant->notes.end());
        return {.outcome = StepOutcome::granted,
                .quota = attempt->quota,
                .grant = grant->resources,
                .sharers = grant->sharers(),
                .reason = join(account, "; ")};
    }
    const Refusal& refusal = attempt->outcome.error();
    return {.outcome = refusal.busy ? StepOutcome::busy : StepOutcome::never,
            .quota = attempt->quota,
            .limit = name_of(refusal.limit),
            .reason = refusal.reason,
            .options = refusal.options};
}

Booking::Capped Booking::cap_launcher(const StepRequest& request) {
    if (step_.fault) return {{}, step_.fault};
    const Holdings none;
    const Situation idle{step_.inventory, step_.policy, none, step_.job};
    Allowance allowance = allow(idle, request);
    const auto promise = [&]() -> Result<Amounts> {
        const auto transaction = storage_.begin();
        if (!transaction) return pass_on(transaction);
        const JobEntry entry = allow((*transaction)->situation(), request).entry;
        return keep_promise(**transaction, entry).map([&] { return entry.quota.contexts; });
    };
    Capped capped;
    if (allowance.entry.asked || !allowance.entry.quota.contexts.empty()) {
        auto promised = promise();
        if (promised && total_of(*promised) < allowance.quota && storage_.drop_ended_jobs())
            promised = promise();
        if (!promised) {
            capped.fault = promised.error();
        } else if (total_of(*promised) < allowance.quota) {
            // Its launches wait for the rest, and what does not claim keeps to this part.
            allowance.quota = total_of(*promised);
            if (allowance.quota > 0) allowance.ever.contexts = *promised;
            allowance.ever.most = std::max(allowance.quota, 1);
        }
    }
    quota_ = allowance.quota;
    verbs_objects_ = allowance.verbs_share.verbs_objects;
    capped.cap = plan_launcher(idle, allowance, request);
    return capped;
}

void Booking::identify(std::vector<Process> tasks, pid_t group, int64_t since) {
    entry_ = {.job = step_.facts.job,
              .step = step_.facts.step,
              .uid = step_.facts.uid,
              .group = group,
              .tasks = std::move(tasks),
              .since = since,
              .ranks = step_.facts.local_tasks,
              .queued_ms = step_.queued_ms};
}

Result<Plan> Booking::try_to_reserve(const StepRequest& request) {
    const auto transaction = storage_.begin();
    if (!transaction) return pass_on(transaction);
    Plan plan = plan_step((*transaction)->situation(), request);
    if (step_.bad_option) {
        plan.outcome = tl::unexpected(
            Refusal{.reason = fmt::format("{}: {}.", step_.facts.node, step_.bad_option->message),
                    .options = {"another value"}});
    }
    quota_ = plan.quota;
    verbs_objects_ = plan.verbs_objects;
    auto stored = keep_promise(**transaction, plan.promise);
    if (stored && plan.outcome) {
        StepEntry granted = entry_;
        granted.waiting = false;
        granted.grant = plan.outcome->resources;
        granted.cpus = plan.outcome->cpus();
        granted.promised = request.options.sizes_contexts();
        stored = (*transaction)->store(granted, to_json(*plan.outcome));
        stored_ = true;
        if (stored) {
            entry_ = std::move(granted);
            grant_ = *plan.outcome;
        }
    } else if (stored && plan.outcome.error().busy) {
        entry_.waiting = true;
        entry_.wants = plan.outcome.error().wants;
        stored = (*transaction)->store(entry_, {});
        stored_ = true;
    }
    // A proven shortage refuses even when the ledger cannot be written.
    if (!stored && plan.outcome) return pass_on(stored);
    return plan;
}

Result<Plan> Booking::reserve(const StepRequest& request) {
    auto plan = try_to_reserve(request);
    const bool is_busy = plan && !plan->outcome && plan->outcome.error().busy;
    return is_busy && storage_.drop_ended_jobs() ? try_to_reserve(request) : plan;
}

bool Booking::would_fit(const StepRequest& request) {
    const auto fits = [&] {
        const auto transaction = storage_.peek();
        if (!transaction) return true;  // The next round reports the fault.
        const Situation now = (*transaction)->situation();
        return limit_on(now, request, When::now) == Limit::none ||
               limit_on(now, request, When::ever) != Limit::none;
    };
    return fits() || (storage_.drop_ended_jobs() && fits());
}

Result<> Booking::store_entry() {
    stored_ = true;
    return storage_.begin().and_then(
        [this](const auto& transaction) { return transaction->store(entry_, {}); });
}

// It keeps its place in the queue only on the nodes that have been short for it.
void Booking::wait() {
    if (!stored_ || !entry_.waiting) {
        grant_.reset();
        entry_.waiting = true;
        entry_.promised = false;
        entry_.grant = {};
        entry_.cpus = {};
        warn_on_failure(store_entry(),
                        fmt::format("step {} may hold its grant while it waits", step_.name()));
    }
    storage_.update_metrics();
}

bool Booking::release() {
    grant_.reset();
    entry_.grant = {};
    if (!std::exchange(stored_, false)) return false;
    if (const auto transaction = storage_.begin()) {
        (*transaction)->drop(entry_);
    } else {
        storage_.drop_later(entry_);
    }
    return true;
}

void Booking::note_use(Asking kind) {
    if (kind == Asking::qps) {
        qps_in_use_ = true;
    } else if (!std::exchange(entry_.opened, true)) {
        use_is_stored_ = false;
    }
}

void Booking::store_use() {
    if (std::exchange(use_is_stored_, true) || !grant_) return;
    warn_on_failure(store_entry(),
                    fmt::format("step {} is not known to have opened its grant", step_.name()));
}

bool Booking::may_lapse(Asking kind) const {
    if (kind == Asking::qps)
        return !entry_.grant.qps.empty() && !step_.options.sizes_qps() && !qps_in_use_;
    return !entry_.grant.contexts.empty() && !entry_.promised && !entry_.opened;
}

// The entry stays, for the cores and for the file that BERTH_GRANT names.
void Booking::lapse(Asking kind) {
    const bool contexts = may_lapse(Asking::contexts);
    const bool qps = kind != Asking::contexts && may_lapse(Asking::qps);
    if (!contexts && !qps) return;
    const StepEntry before = entry_;
    if (contexts) entry_.grant.contexts.clear();
    if (qps) entry_.grant.qps.clear();
    entry_.lapsed |= contexts;
    if (const auto stored = store_entry(); !stored) {
        entry_ = before;
        return warn_on_failure(stored,
                               fmt::format("step {} keeps its unopened grant", step_.name()));
    }
    if (!contexts) return storage_.update_metrics();
    storage_.record({.outcome = StepOutcome::lapsed,
                     .quota = quota_,
                     .reason = fmt::format("{} went back unopened",
                                           count_of(total_of(before.grant.contexts), "context"))});
}

}  // namespace berth::keeper
