#include "spank/keeper/verdict.hpp"

#include <algorithm>
#include <set>

#include "rendezvous/vote/wording.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/environment/networks.hpp"

namespace berth::keeper {
namespace {

constexpr size_t kMaxLoggedVerdictBytes = 2048;

std::vector<std::string> notes_of(const Grant& grant, const Environment& user) {
    std::set<std::string> notes(grant.notes.begin(), grant.notes.end());
    std::set<std::vector<int>> seen;  // Ranks on the same HFIs get the same overrides.
    for (size_t i = 0; i < grant.ranks.size(); ++i) {
        if (!seen.insert(grant.ranks[i].hfi_units).second) continue;
        for (std::string& note : rank_exports(grant, i, user).notes) notes.insert(std::move(note));
    }
    if (!grant.ranks.empty() && !grant.ranks[0].verbs_rails.empty()) {
        for (std::string& note : rail_notes(user)) notes.insert(std::move(note));
    }
    return {notes.begin(), notes.end()};
}

}  // namespace

const Refusal* Standing::refusal() const {
    return attempt && *attempt && !(*attempt)->outcome ? &(*attempt)->outcome.error() : nullptr;
}

vote::Ballot ballot_for(const Step& step, const Standing& standing, int member, int round) {
    // A round before the wait and one after it must fit in a task's timeout too.
    const int longest_wait =
        std::min(kMaxWaitSeconds,
                 spank::kMaxTaskWaitSeconds - 2 * (step.policy.vote_timeout + kSrunGraceSeconds));
    vote::Ballot ballot{
        .member = member,
        .members = step.shape.nodes,
        .component = member - step.facts.node_index,
        .node = step.facts.node,
        .node_list =
            round == 0 ? lookup(step.facts.environment, "SLURM_STEP_NODELIST").value_or("") : "",
        .round = round,
        .wait_seconds = std::min(step.options.wait.value_or(step.policy.wait), longest_wait),
        .fail_closed = step.reserves() && step.policy.fail_closed,
        .pmi = step.pmi};
    if (const Refusal* refused = standing.refusal()) {
        ballot.answer = refused->busy ? vote::Answer::busy : vote::Answer::never;
        ballot.reason = refused->reason;
        ballot.options = refused->options;
        ballot.for_admin = refused->for_admin;
        ballot.max_ranks = refused->max_ranks;
    } else if (standing.holds_grant) {
        ballot.reason = (*standing.attempt)->outcome->summary();
        ballot.notes = notes_of(*(*standing.attempt)->outcome, step.facts.environment);
        if (step.options.berth == Switch::off) {
            ballot.notes.emplace_back("--berth=off is not honoured under mode=enforce");
        }
    } else if (standing.attempt && !*standing.attempt) {
        ballot.answer = vote::Answer::fault;
        ballot.reason =
            fmt::format("on {}, {}", step.facts.node, standing.attempt->error().message);
    }
    return ballot;
}

vote::Order order_alone(const Step& step, const std::string& why) {
    const bool closed = step.reserves() && step.policy.fail_closed;
    vote::Order order{.command = vote::Command::unmanaged};
    if (step.pmi || closed) order = {.exit_code = vote::kExitBusy, .fault = true};
    if (step.pmi || step.reserves()) {
        order.message = vote::fault_line(
            step.name(), fmt::format("on {}, {}", step.facts.node, why), step.pmi, closed);
    }
    return order;
}

Verdict verdict_for(const Step& step, const Standing& standing, vote::Order order,
                    bool srun_has_spoken) {
    const Refusal* refused = standing.refusal();
    const bool is_told_to_run =
        order.command == vote::Command::admit || order.command == vote::Command::unmanaged;
    if (refused != nullptr && (is_told_to_run || !srun_has_spoken)) {
        order = {.exit_code = refused->busy ? vote::kExitBusy : vote::kExitNever,
                 .message = fmt::format("step {} refused: {}", step.name(), refused->reason)};
        srun_has_spoken = false;
    } else if (!is_told_to_run) {
        order.command = vote::Command::refuse;
        order.exit_code = std::clamp(order.exit_code, 1, 255);
    } else if (step.reserves() &&
               (!standing.holds_grant || order.command == vote::Command::unmanaged)) {
        order.command = vote::Command::unmanaged;
        if (step.policy.fail_closed) order = {.exit_code = vote::kExitBusy, .fault = true};
    }
    // Only an order that names the step comes from an srun that has started its hub.
    if (step.pmi && order.command == vote::Command::unmanaged && order.step_name.empty())
        order = {.exit_code = vote::kExitBusy, .fault = true};
    Verdict verdict{order, std::nullopt, srun_has_spoken};
    if (order.command == vote::Command::admit && standing.holds_grant)
        verdict.grant = *(*standing.attempt)->outcome;
    return verdict;
}

Decision decision_for(const Standing& standing, const Verdict& verdict) {
    const vote::Order& order = verdict.order;
    Decision decision = standing.attempt ? decision_for(*standing.attempt) : Decision{};
    if (!verdict.grant) {
        decision.outcome = order.command == vote::Command::unmanaged ? StepOutcome::unmanaged
                           : order.fault                             ? StepOutcome::fault
                           : order.exit_code == vote::kExitBusy      ? StepOutcome::busy
                           : order.exit_code == vote::kExitNever     ? StepOutcome::never
                                                                     : StepOutcome::cancelled;
        decision.grant = {};
        decision.sharers = 0;
    }
    decision.verdict = order.message.substr(0, kMaxLoggedVerdictBytes);
    return decision;
}

}  // namespace berth::keeper
