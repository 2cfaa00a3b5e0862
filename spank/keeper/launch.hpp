// One launch on this node: ranks that were started together, and claim together.
//
// The first to ask has the claim planned for all. It then waits, is refused, or holds:
//
//   waiting   It holds nothing, and keeps its place in the queue. Nobody is answered.
//   refused   One process gives the reason. The others exit once it has, so that mpirun cannot
//             kill it first.
//   holding   The ledger has what the open seats take and, for kLapseAfter, what those that are
//             still expected will. Nothing is held while no seat is open.
//
// A process is answered only after all that it will open is in the ledger, or is lent by the step's
// own grant.
#pragma once

#include <deque>

#include "spank/keeper/claim_plan.hpp"
#include "spank/keeper/launch_holding.hpp"
#include "spank/keeper/seats.hpp"

namespace berth::keeper {

class Launch {
  public:
    // With `granted`, these are the step's own ranks, which have their seats and variables already.
    Launch(LaunchContext& context, LaunchShape shape, const ClaimRequest& first, StepEntry entry,
           bool granted);

    // Whether this process can be one of its ranks.
    bool takes(const Claimant& claimant, const LaunchShape& shape,
               const ClaimRequest& request) const;
    bool is_direct_with(int ranks) const {
        return shape_.launcher == 0 && shape_.ranks == ranks && request_.asking == Asking::contexts;
    }
    bool has_key(uint32_t key_hash) const { return key_hash == key_hash_; }
    int ranks() const { return shape_.ranks; }
    bool awaits_other_key(uint32_t key_hash) const {
        return !granted_ && key_hash != key_hash_ && std::ssize(members_) < shape_.ranks &&
               !members_.empty();
    }

    void open(int connection, const Claimant& claimant, const ClaimRequest& request,
              int64_t now_ms);
    void close(int connection, int64_t now_ms);
    void leave(int connection, int64_t now_ms);
    void stop_expecting(int64_t now_ms);

    // A launch that waits looks at the ledger again only when it is woken, or its time is up.
    bool waits() const { return look_ms_.has_value(); }
    void wake(int64_t now_ms) {
        if (look_ms_) look_ms_ = now_ms;
    }

    // When tick() has something to do.
    std::optional<int64_t> due_ms() const;
    void tick(int64_t now_ms);

    bool is_over() const { return members_.empty() && !expected_until_ms_; }

  private:
    struct Member {
        Claimant claimant;
        ClaimRequest request;  // Only while it awaits an answer.
        std::optional<size_t> seat;
    };

    void serve(int64_t now_ms);
    Result<bool> plan(int64_t now_ms);
    Result<bool> seat(Member& member);
    size_t take_seat(const Member& member);
    int distance(const Member& member, int unit) const;
    void move_nearer(const Member& member);
    Result<bool> hold();
    LaunchHolding::State state() const;
    void sync();
    ClaimAnswer answer_for(const Member& member);
    void wait_or_refuse(const Refusal& refusal, int64_t now_ms);
    void give_up(const Error& fault, int64_t now_ms);
    ClaimAnswer answer_unmanaged() const;
    void answer_first(ClaimAnswer answer);
    void record(Decision decision, int64_t now_ms);

    int wait_seconds() const;

    LaunchContext& context_;
    LaunchShape shape_;
    StepRequest request_;
    HfiLibrary library_;
    bool can_share_;
    uint32_t key_hash_;
    LaunchHolding holding_;
    std::optional<ClaimAnswer> unmanaged_;  // The same for every rank.
    std::string launcher_name_;
    bool granted_;
    bool may_stay_;
    std::optional<Seats> seats_;

    std::map<int, Member> members_;  // By connection.
    std::deque<int> pending_;
    std::set<int> told_to_wait_;
    int arrived_ = 0;

    int quota_ = 0;
    bool logged_ = false;
    bool faulted_ = false;

    std::optional<int64_t> waiting_since_ms_, look_ms_, sync_ms_, expected_until_ms_;
    int exit_code_ = 0;
    std::optional<int> speaker_;  // The connection that gives the refusal, while it lives.
};

}  // namespace berth::keeper
