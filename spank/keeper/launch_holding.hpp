// What one launch holds on this node. It borrows from its step's own grant first, and only the rest
// is its claim in the ledger.
#pragma once

#include <set>

#include "spank/keeper/booking.hpp"
#include "spank/keeper/claim_request.hpp"

namespace berth::keeper {

// What the launches of a step have in common.
struct LaunchContext {
    const Step& step;
    Storage& storage;
    Booking& booking;
    Resources lent;                                    // Of the step's grant, to its launches.
    std::vector<std::pair<int, ClaimAnswer>> answers;  // For each connection, to be sent in order.
    std::vector<Decision> decisions;  // To be logged after that, so that no rank waits for the log.
    bool ends_step = false;
    std::set<std::string> said;

    Resources spare() const { return booking.held() - lent; }

    // The ledger as a launch may count it: what it can borrow of the step's grant is free.
    Holdings without_spare(Holdings holdings) const;

    // The lines for those of `notes` that the step has not had yet.
    std::vector<std::string> say_once(const std::vector<std::string>& notes);
};

class LaunchHolding {
  public:
    // What the ledger is to know of the launch.
    struct State {
        Resources needed;
        std::vector<Process> processes;
        bool is_planned = false;
        bool queues = false;  // It is not planned yet, and keeps a place among the waiters.
    };

    // With `granted`, the launch is the step's own ranks, and is listed only for what it adds.
    LaunchHolding(LaunchContext& context, StepEntry entry, bool granted)
        : context_(context), entry_(std::move(entry)), granted_(granted) {}

    const StepEntry& entry() const { return entry_; }
    bool is_stored() const { return stored_; }
    void set_wants(Resources wants) { entry_.wants = std::move(wants); }

    // Whether it has `needed`, after borrowing if that is enough. It does not look at the ledger.
    bool has(const Resources& needed);
    // Takes what is missing, if `request` may have it now.
    Result<bool> take(const State& state, const StepRequest& request);
    Result<> store(Transaction& transaction, const State& state);
    // Gives back what is no longer needed, and names the processes that have come since.
    void sync(const State& state);

    // Numbers that many groups of sharers on each HFI. Launches of one user may have one key, as
    // Intel MPI's all do, and their numbers must then differ.
    void choose_groups(const Amounts& counts, const Holdings& holdings);

  private:
    void borrow(const Resources& needed);

    LaunchContext& context_;
    StepEntry entry_;
    bool granted_;
    Resources borrowed_;
    bool stored_ = false;
};

}  // namespace berth::keeper
