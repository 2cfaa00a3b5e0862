#include "spank/keeper/node_vote.hpp"

#include <algorithm>

namespace berth::keeper {

void NodeVote::begin(StepRequest request, int member) {
    request_ = std::move(request);
    member_ = member;
    if (cut_off_) return decide_alone(*cut_off_);
    if (step_.reserves() && !step_.fault && !step_.has_other_fabric && step_.shape.nodes > 1) {
        // If it fails, so does the ballot.
        if (const auto offers = offers_of(step_.inventory, step_.policy))
            (void)links_.tell_srun(vote::kOffers, encode(*offers));
    }
    cast(0);
}

void NodeVote::withdraw() {
    if (decided_) return;
    vote::Ballot last = ballot_for(step_, standing_, member_, 0);
    last.answer = vote::Answer::withdrawn;
    // Without the agent, srun has lost this node's link, which ends the vote as well.
    if (request_) (void)links_.tell_srun(vote::kBallot, encode(last));
    conclude({.command = vote::Command::refuse, .exit_code = 1}, true);
}

void NodeVote::try_to_reserve() {
    if (!step_.reserves() || standing_.holds_grant) return;
    standing_.attempt = booking_.reserve(*request_);
    standing_.holds_grant = *standing_.attempt && (*standing_.attempt)->outcome;
}

void NodeVote::cast(int round) {
    links_.watch_for_room(nullptr);
    try_to_reserve();
    const auto sent =
        links_.tell_srun(vote::kBallot, encode(ballot_for(step_, standing_, member_, round)));
    if (!sent) return decide_alone(sent.error().message);
    allow_silence(0);
}

void NodeVote::allow_silence(int seconds) {
    links_.allow_silence(seconds + step_.policy.vote_timeout + kSrunGraceSeconds);
}

void NodeVote::turn_to(const FabricChoice& fabric) {
    request_->fabric = fabric;
    links_.on_fabric(fabric);
    if (std::exchange(standing_.holds_grant, false)) booking_.release();
}

void NodeVote::obey(const vote::Order& order) {
    if (order.command == vote::Command::retry && order.fabric) turn_to(*order.fabric);
    if (order.command == vote::Command::retry) return cast(order.round);
    if (order.command != vote::Command::release) return conclude(order, true);
    if (!waiting_since_) waiting_since_ = std::chrono::steady_clock::now();
    standing_.holds_grant = false;
    if (step_.reserves()) booking_.wait();
    allow_silence(std::clamp(order.seconds, 0, kMaxWaitSeconds));
    if (standing_.refusal() != nullptr) watch_for_room(order.round);
}

void NodeVote::watch_for_room(int round) {
    links_.watch_for_room([this, round] {
        if (!booking_.would_fit(*request_)) return;
        links_.watch_for_room(nullptr);
        // If it fails, the timer that allow_silence() set has this node decide alone.
        (void)links_.tell_srun(vote::kReady, encode(round));
    });
}

void NodeVote::decide_alone(const std::string& why) {
    cut_off_ = why;
    if (!awaits_order()) return;
    // srun holds a node that it last knew as busy to that answer, so this node must too.
    if (standing_.refusal() == nullptr) try_to_reserve();
    conclude(order_alone(step_, why), false);
}

void NodeVote::conclude(vote::Order order, bool srun_has_spoken) {
    decided_ = true;
    links_.watch_for_room(nullptr);
    Verdict verdict = verdict_for(step_, standing_, std::move(order), srun_has_spoken);
    if (!verdict.grant) booking_.release();
    if (step_.reserves()) {
        Decision decision = decision_for(standing_, verdict);
        const auto now = std::chrono::steady_clock::now();
        decision.waited_ms =
            static_cast<int>((now - waiting_since_.value_or(now)) / std::chrono::milliseconds(1));
        storage_.record(std::move(decision));
    }
    links_.on_verdict(std::move(verdict));
}

}  // namespace berth::keeper
