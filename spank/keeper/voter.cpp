#include "spank/keeper/voter.hpp"

#include <set>

#include "common/text.hpp"
#include "rendezvous/vote/agent_protocol.hpp"
#include "rendezvous/vote/wording.hpp"
#include "reservation/environment/exports.hpp"
#include "spank/programs.hpp"

namespace berth::keeper {
namespace {

using std::chrono::milliseconds;

// A node gives up on srun this much later than srun gives up on a node.
constexpr int kSrunGraceSeconds = 5;

// Nothing announces that a process has died or closed a context, so a waiting node looks again.
constexpr milliseconds kFirstLook{20};
constexpr milliseconds kSlowestLook{250};

constexpr size_t kMaxLoggedVerdictBytes = 2048;

std::vector<std::string> notes_of(const Grant& grant, const Environment& user) {
    std::set<std::string> notes(grant.notes.begin(), grant.notes.end());
    std::set<std::vector<int>> seen;  // Ranks on the same HFIs get the same overrides.
    for (size_t i = 0; i < grant.ranks.size(); ++i) {
        if (!seen.insert(grant.ranks[i].hfi_units).second) continue;
        for (std::string& note : rank_exports(grant, i, user).notes) notes.insert(std::move(note));
    }
    return {notes.begin(), notes.end()};
}

}  // namespace

Decision decision_for(const Result<Plan>& attempt) {
    if (!attempt) return {.outcome = StepOutcome::unmanaged, .reason = attempt.error().message};
    if (const auto& grant = attempt->outcome) {
        std::vector<std::string> account{grant->summary()};
        account.insert(account.end(), grant->notes.begin(), grant->notes.end());
        return {.outcome = StepOutcome::granted,
                .grant = grant->resources,
                .sharers = grant->sharers(),
                .reason = join(account, "; ")};
    }
    const Refusal& refusal = attempt->outcome.error();
    return {.outcome = refusal.busy ? StepOutcome::busy : StepOutcome::never,
            .limit = name_of(refusal.limit),
            .reason = refusal.reason,
            .options = refusal.options};
}

Voter::Voter(Loop& loop, const Step& step, Booking& booking, Handlers handlers)
    : loop_(loop), step_(step), booking_(booking), handlers_(std::move(handlers)) {
    if (const auto started = start_agent(); !started) cut_off_ = started.error().message;
}

Result<> Voter::start_agent() {
    const spank::Invitation& invitation = step_.invitation;
    if (invitation.port == 0) return fail("{}", invitation.problem);
    auto sockets = packet_pair();
    if (!sockets) return pass_on(sockets);
    const auto pid =
        start_helper({.argv = {spank::program_beside_this("berth-agent"), step_.name()},
                      .environment = spank::helper_environment(),
                      .fd = sockets->second.get(),
                      .user = step_.user()});
    if (!pid) return pass_on(pid);
    agent_pid_ = *pid;
    agent_ = std::move(sockets->first);
    auto watch = Watch::start(loop_, agent_.get(), [this] { hear_agent(); });
    if (!watch) return pass_on(watch);
    watch_ = std::move(*watch);
    const auto host = lookup(step_.facts.environment, "SLURM_SRUN_COMM_HOST");
    return tell_agent(agent::kCall, encode(agent::Call{host.value_or(""), invitation.port,
                                                       invitation.secret, step_.pmi}));
}

Result<> Voter::tell_agent(uint16_t type, std::string_view body, int fd) {
    if (!agent_) return fail("berth-agent has ended");
    auto sent = send_packet(agent_.get(), type, body, fd);
    if (sent) return sent;
    // An agent that does not read holds the keeper up only once.
    hang_up();
    return fail("berth-agent does not listen ({})", sent.error().message);
}

void Voter::hang_up() {
    watch_.cancel();
    agent_.reset();
}

void Voter::dismiss_agent() {
    hang_up();
    if (agent_pid_ > 0)
        reap(std::exchange(agent_pid_, 0), std::chrono::seconds(step_.pmi ? 10 : 3));
}

void Voter::hear_agent() {
    const auto packet = receive_packet(agent_.get(), Sender::untrusted);
    const auto order = packet && packet->type == vote::kOrder ? decode<vote::Order>(packet->body)
                                                              : Result<vote::Order>(fail(""));
    if (order && request_ && !decided_) return obey(*order);
    // Anything else ends the conversation, so an agent cannot keep root busy.
    watch_.cancel();
    cut_off_ = packet ? "srun cannot be reached: " + printable(packet->body.substr(0, 200))
                      : "berth-agent has ended";
    if (request_) decide_alone(*cut_off_);
}

void Voter::begin(StepRequest request, int member) {
    request_ = std::move(request);
    member_ = member;
    if (cut_off_) return decide_alone(*cut_off_);
    cast(0);
}

void Voter::withdraw() {
    if (decided_) return;
    vote::Ballot last = ballot(0);
    last.answer = vote::Answer::withdrawn;
    // Without the agent, srun has lost this node's link, which ends the vote as well.
    if (request_) (void)tell_agent(vote::kBallot, encode(last));
    conclude({.command = vote::Command::refuse, .exit_code = 1}, true);
}

const Refusal* Voter::refusal() const {
    return attempt_ && *attempt_ && !(*attempt_)->outcome ? &(*attempt_)->outcome.error() : nullptr;
}

void Voter::try_to_reserve() {
    if (!step_.managed || holds_grant_) return;
    attempt_ = booking_.reserve(*request_);
    holds_grant_ = *attempt_ && (*attempt_)->outcome;
}

vote::Ballot Voter::ballot(int round) const {
    // A round before the wait and one after it must fit in a task's timeout too.
    const int longest_wait =
        std::min(kMaxWaitSeconds,
                 spank::kMaxTaskWaitSeconds - 2 * (step_.policy.vote_timeout + kSrunGraceSeconds));
    vote::Ballot ballot{
        .member = member_,
        .members = step_.shape.nodes,
        .component = member_ - step_.facts.node_index,
        .node = step_.facts.node,
        .node_list =
            round == 0 ? lookup(step_.facts.environment, "SLURM_STEP_NODELIST").value_or("") : "",
        .round = round,
        .wait_seconds = std::min(step_.options.wait.value_or(step_.policy.wait), longest_wait),
        .fail_closed = step_.managed && step_.policy.fail_closed,
        .pmi = step_.pmi};
    if (const Refusal* refused = refusal()) {
        ballot.answer = refused->busy ? vote::Answer::busy : vote::Answer::never;
        ballot.reason = refused->reason;
        ballot.options = refused->options;
        ballot.for_admin = refused->for_admin;
        ballot.max_ranks = refused->max_ranks;
    } else if (holds_grant_) {
        ballot.reason = (*attempt_)->outcome->summary();
        ballot.notes = notes_of(*(*attempt_)->outcome, step_.facts.environment);
        if (step_.options.berth == Switch::off) {
            ballot.notes.emplace_back("--berth=off is not honoured under mode=enforce");
        }
    } else if (attempt_ && !*attempt_) {
        ballot.answer = vote::Answer::fault;
        ballot.reason = fmt::format("on {}, {}", step_.facts.node, attempt_->error().message);
    }
    return ballot;
}

void Voter::cast(int round) {
    room_.cancel();
    try_to_reserve();
    const auto sent = tell_agent(vote::kBallot, encode(ballot(round)));
    if (!sent) return decide_alone(sent.error().message);
    allow_silence(0);
}

void Voter::allow_silence(int seconds) {
    const int limit = seconds + step_.policy.vote_timeout + kSrunGraceSeconds;
    handlers_.on_delay(limit);
    silence_ = Timer(loop_, std::chrono::seconds(limit), [this, limit] {
        decide_alone(fmt::format("srun gave no verdict within {} s", limit));
    });
}

void Voter::obey(const vote::Order& order) {
    if (order.command == vote::Command::retry) return cast(order.round);
    if (order.command != vote::Command::release) return conclude(order, true);
    if (!waiting_since_) waiting_since_ = std::chrono::steady_clock::now();
    holds_grant_ = false;
    if (step_.managed) booking_.wait();
    allow_silence(std::clamp(order.seconds, 0, kMaxWaitSeconds));
    if (refusal() != nullptr) watch_for_room(order.round, kFirstLook);
}

void Voter::watch_for_room(int round, milliseconds pause) {
    room_ = Timer(loop_, pause, [this, round, pause] {
        if (!booking_.would_fit(*request_))
            return watch_for_room(round, std::min(2 * pause, kSlowestLook));
        // If it fails, the timer that allow_silence() set has this node decide alone.
        (void)tell_agent(vote::kReady, encode(round));
    });
}

void Voter::decide_alone(const std::string& why) {
    if (decided_) return;
    // srun holds a node that it last knew as busy to that answer, so this node must too.
    if (refusal() == nullptr) try_to_reserve();
    const bool closed = step_.managed && step_.policy.fail_closed;
    vote::Order order{.command = vote::Command::unmanaged};
    if (step_.pmi || closed) order = {.exit_code = vote::kExitBusy, .fault = true};
    if (step_.pmi || step_.managed) {
        order.message = vote::fault_line(
            step_.name(), fmt::format("on {}, {}", step_.facts.node, why), step_.pmi, closed);
    }
    conclude(order, false);
}

void Voter::conclude(vote::Order order, bool srun_has_spoken) {
    decided_ = true;
    silence_.cancel();
    room_.cancel();
    const Refusal* refused = refusal();
    const bool is_told_to_run =
        order.command == vote::Command::admit || order.command == vote::Command::unmanaged;
    if (refused != nullptr && (is_told_to_run || !srun_has_spoken)) {
        order = {.exit_code = refused->busy ? vote::kExitBusy : vote::kExitNever,
                 .message = fmt::format("step {} refused: {}", step_.name(), refused->reason)};
        srun_has_spoken = false;
    } else if (!is_told_to_run) {
        order.command = vote::Command::refuse;
        order.exit_code = std::clamp(order.exit_code, 1, 255);
    } else if (step_.managed && (!holds_grant_ || order.command == vote::Command::unmanaged)) {
        order.command = vote::Command::unmanaged;
        if (step_.pmi || step_.policy.fail_closed)
            order = {.exit_code = vote::kExitBusy, .fault = true};
    }

    Verdict verdict{order, std::nullopt, srun_has_spoken};
    if (order.command == vote::Command::admit && holds_grant_) {
        verdict.grant = *(*attempt_)->outcome;
    } else {
        booking_.release();
    }
    if (step_.managed) {
        Decision decision = attempt_ ? decision_for(*attempt_) : Decision{};
        if (!verdict.grant) {
            decision.outcome = order.command == vote::Command::unmanaged ? StepOutcome::unmanaged
                               : order.fault                             ? StepOutcome::fault
                               : order.exit_code == vote::kExitBusy      ? StepOutcome::busy
                               : order.exit_code == vote::kExitNever     ? StepOutcome::never
                                                                         : StepOutcome::cancelled;
            decision.grant = {};
            decision.sharers = 0;
        }
        const auto now = std::chrono::steady_clock::now();
        decision.waited_ms =
            static_cast<int>((now - waiting_since_.value_or(now)) / milliseconds(1));
        decision.verdict = order.message.substr(0, kMaxLoggedVerdictBytes);
        booking_.record(std::move(decision));
    }
    handlers_.on_verdict(std::move(verdict));
}

}  // namespace berth::keeper
