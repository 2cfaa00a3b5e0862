#include "spank/keeper/launch_holding.hpp"

#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

constexpr size_t kMostNotes = 64;

bool covers(const Allowance& allowance, const Resources& needed, const Resources& held) {
    const Resources available{allowance.now.contexts, allowance.qps_now};
    return (needed - held) - available == Resources{} &&
           total_of(needed.contexts) - total_of(held.contexts) <= allowance.now.most;
}

}  // namespace

Holdings LaunchContext::without_spare(Holdings holdings) const {
    for (StepEntry& entry : holdings.steps) {
        if (entry.is_same(booking.entry())) entry.grant = entry.grant - spare();
    }
    return holdings;
}

std::vector<std::string> LaunchContext::say_once(const std::vector<std::string>& notes) {
    std::vector<std::string> lines;
    for (const std::string& note : notes) {
        if (said.size() < kMostNotes && said.insert(note).second)
            lines.push_back(fmt::format("{}: {}.", step.facts.node, note));
    }
    return lines;
}

bool LaunchHolding::has(const Resources& needed) {
    const Resources held = entry_.grant + borrowed_;
    if (needed - held == Resources{}) return true;
    if (!granted_ || entry_.grant != Resources{} ||
        needed - (held + context_.spare()) != Resources{})
        return false;
    borrow(needed);
    return true;
}

Result<bool> LaunchHolding::take(const State& state, const StepRequest& request) {
    const auto transaction = context_.storage.begin();
    if (!transaction) return pass_on(transaction);
    const Situation at = (*transaction)->situation();
    const Holdings holdings = context_.without_spare(at.holdings);
    // The ledger drops a claim as soon as all that it names have died.
    const Resources held =
        holdings.find_step(entry_) != nullptr ? entry_.grant + borrowed_ : borrowed_;
    if (!covers(allow(at.with(holdings), request), state.needed, held)) return false;
    return store(**transaction, state).map([] { return true; });
}

// As much of `needed` as the step's own grant can lend.
void LaunchHolding::borrow(const Resources& needed) {
    context_.lent = context_.lent - borrowed_;
    borrowed_ = needed - (needed - context_.spare());
    context_.lent = context_.lent + borrowed_;
    if (!borrowed_.contexts.empty()) context_.booking.note_use(Asking::contexts);
    if (!borrowed_.qps.empty()) context_.booking.note_use(Asking::qps);
}

Result<> LaunchHolding::store(Transaction& transaction, const State& state) {
    const Resources& needed = state.needed;
    StepEntry entry = entry_;
    entry.grant = needed - (borrowed_ + context_.spare());
    entry.waiting = !state.is_planned;
    entry.opened = !entry.waiting;
    entry.tasks = state.processes;
    const bool is_listed = entry.waiting
                               ? state.queues
                               : entry.grant != Resources{} || (!granted_ && needed != Resources{});
    if (!is_listed) {
        transaction.drop(entry);
    } else if (auto stored = transaction.store(entry, {}); !stored) {
        return stored;
    }
    stored_ = is_listed;
    entry_ = std::move(entry);
    borrow(needed);
    return {};
}

void LaunchHolding::sync(const State& state) {
    if (!stored_) {
        borrow(state.needed);
    } else {
        const auto stored =
            context_.storage.begin().and_then([&](const auto& transaction) -> Result<> {
                // If all that it named have died, others may have been given its contexts since.
                // The driver counts what its ranks still have open.
                if (transaction->situation().holdings.find_step(entry_) != nullptr)
                    return store(*transaction, state);
                stored_ = false;
                entry_.grant = {};
                return {};
            });
        if (!stored || !stored_) borrow(state.needed);
        if (!stored && entry_.waiting) {
            // Its place in the queue would keep others out for as long as its ranks run.
            context_.storage.drop_later(entry_);
            stored_ = false;
        } else {
            warn_on_failure(stored, fmt::format("a claim of step {} stays until its ranks end",
                                                context_.step.name()));
        }
        context_.storage.update_metrics();
    }
    context_.booking.store_use();
}

void LaunchHolding::choose_groups(const Amounts& counts, const Holdings& holdings) {
    entry_.sharing_groups.clear();
    for (const auto& [device, count] : counts) {
        std::set<int> in_use;
        for (const StepEntry& other : holdings.steps) {
            if (other.is_same(entry_) || other.uid != entry_.uid ||
                other.key_hash != entry_.key_hash || !other.sharing_groups.contains(device))
                continue;
            in_use.insert(other.sharing_groups.at(device).begin(),
                          other.sharing_groups.at(device).end());
        }
        std::vector<int>& groups = entry_.sharing_groups[device];
        for (int group = 0; std::ssize(groups) < count; ++group) {
            if (!in_use.contains(group)) groups.push_back(group);
        }
    }
}

}  // namespace berth::keeper
