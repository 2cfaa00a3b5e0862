#include "transport/barrier.hpp"

#include <sched.h>

#include <algorithm>
#include <new>
#include <numeric>

namespace berth::transport {
namespace {

constexpr int kTurns = 4;
// A turn may last as long as the time slices of all other ranks, and no timeout counts it.
constexpr Timeout kTimeoutAboveTurns = std::chrono::minutes(1);

}  // namespace

std::vector<TokenRound> token_rounds(const std::vector<int>& members, int rank) {
    const size_t count = members.size();
    const auto me = static_cast<size_t>(std::ranges::find(members, rank) - members.begin());
    std::vector<TokenRound> rounds;
    for (size_t step = 1; me < count && step < count; step *= 2) {
        rounds.push_back({members[(me + step) % count], members[(me + count - step) % count]});
    }
    return rounds;
}

Barrier::Barrier(RankEndpoint& endpoint, bool by_node) : endpoint_(endpoint), shm_(endpoint.shm()) {
    std::vector<int> members;
    if (by_node) {
        members = endpoint.directory().leaders();
    } else {
        members.resize(static_cast<size_t>(endpoint.size()));
        std::iota(members.begin(), members.end(), 0);
    }
    several_nodes_ = members.size() > 1;
    rounds_ = token_rounds(members, endpoint.rank());
}

FaultOr<> Barrier::run(Timeout timeout) {
    if (stage_ == Stage::kOutside && dead_rank_ == kNobody) {
        enter();
        if (timeout >= kTimeoutAboveTurns && passes_in_turns()) return {};
    }
    if (!endpoint_.wait(*this, timeout)) {
        return fault(Code::kTimeout, "the barrier is still waiting for {}",
                     endpoint_.name(missing()));
    }
    if (dead_rank_ == kNobody) return {};
    return fault(Code::kPeerDead, "the barrier cannot finish: {}",
                 endpoint_.explain_loss(dead_rank_));
}

void Barrier::enter() {
    losses_seen_ = 0;
    if (shm_ != nullptr) shm_->enter_barrier(several_nodes_);
    stage_ = shm_ != nullptr && rounds_.empty() ? Stage::kAwaitingRelease : Stage::kGathering;
}

// Ranks that share CPUs mostly wait for each other's turn, and a yield costs half of what a sleep
// and a wake-up do. Every page touched here is cold, so it does not even read the clock.
bool Barrier::passes_in_turns() {
    if (several_nodes_ || stage_ != Stage::kAwaitingRelease || !endpoint_.sleeps()) return false;
    for (int turns = 0; !shm_->barrier_released(); ++turns) {
        if (turns == kTurns) return false;
        ::sched_yield();
    }
    shm_->leave_barrier();
    stage_ = Stage::kOutside;
    return true;
}

bool Barrier::reached() {
    if (stage_ == Stage::kAwaitingRelease) await_release();
    if (stage_ == Stage::kGathering) gather();
    if (stage_ == Stage::kPassing) pass_tokens();
    if (stage_ == Stage::kSpreadingNews && finish_requests()) stage_ = Stage::kOutside;
    return stage_ == Stage::kOutside;
}

void Barrier::await_release() {
    // Read first: a rank that has passed this barrier may already have found the next one broken.
    const std::optional<int> dead = local_loss();
    if (shm_->barrier_released()) {
        shm_->leave_barrier();
        stage_ = Stage::kOutside;
    } else if (dead) {
        break_off(*dead);
    }
}

void Barrier::gather() {
    if (shm_ != nullptr) {
        if (const std::optional<int> dead = local_loss()) return break_off(*dead);
        if (!shm_->all_entered()) return;
        shm_->leave_barrier();
    }
    stage_ = Stage::kPassing;
    round_ = 0;
}

void Barrier::pass_tokens() {
    while (finish_requests()) {
        if (heard_ != kNobody) return break_off(heard_);
        if (round_ == rounds_.size()) {
            if (shm_ != nullptr) shm_->release_barrier();
            stage_ = Stage::kOutside;
            return;
        }
        const uint64_t tag = kInternalTag | round_;
        keep(endpoint_.receive(rounds_[round_].from, tag, ~uint64_t{0}, &heard_, sizeof heard_));
        keep(endpoint_.send(rounds_[round_].to, tag, &kNobody, sizeof kNobody));
        ++round_;
    }
}

void Barrier::keep(MessageRequest* request) {
    if (request == nullptr) throw std::bad_alloc();
    requests_.push_back(request);
}

bool Barrier::finish_requests() {
    if (std::ranges::any_of(
            requests_, [](const MessageRequest* each) { return each->code == Code::kPending; })) {
        return false;
    }
    for (MessageRequest* request : requests_) {
        if (request->code != Code::kOk && heard_ == kNobody) heard_ = request->peer;
        endpoint_.release(*request);
    }
    requests_.clear();
    return true;
}

// A rank of this node that this barrier needs and that is gone, or what another rank has found.
std::optional<int> Barrier::local_loss() {
    if (std::exchange(losses_seen_, endpoint_.losses()) != endpoint_.losses()) {
        for (const int rank : missing()) {
            if (endpoint_.is_gone(rank)) return rank;
        }
    }
    return shm_->barriers_broken_by();
}

void Barrier::break_off(int dead_rank) {
    dead_rank_ = dead_rank;
    if (shm_ != nullptr) {
        shm_->leave_barrier();
        shm_->break_barriers(dead_rank);
    }
    // Each partner reads this in its present barrier or, if it has had its token, in the next.
    for (size_t round = 0; round < rounds_.size(); ++round) {
        keep(endpoint_.send(rounds_[round].to, kInternalTag | round, &dead_rank_,
                            sizeof dead_rank_));
    }
    stage_ = Stage::kSpreadingNews;
}

std::vector<int> Barrier::missing() const {
    std::vector<int> ranks = RankEndpoint::pending_peers(requests_);
    if (!ranks.empty() || shm_ == nullptr) return ranks;
    ranks = shm_->absent_from_barrier();
    // The first rank has yet to release the node.
    if (ranks.empty() && several_nodes_) ranks.push_back(shm_->ranks().front());
    return ranks;
}

std::string Barrier::stall_text(const std::string& names) const {
    if (stage_ == Stage::kAwaitingRelease) {
        // Of a node's ranks, the first that has come speaks for all.
        const std::vector<int> absent = shm_->absent_from_barrier();
        const auto speaker =
            std::mismatch(absent.begin(), absent.end(), shm_->ranks().begin()).second;
        if (*speaker != endpoint_.rank()) return {};
    }
    return "in a barrier for " + names;
}

}  // namespace berth::transport
