// A step's own place in the ledger: its job's promise and, if it is declared, its grant.
#pragma once

#include <chrono>

#include "reservation/planner/launcher.hpp"
#include "spank/keeper/step.hpp"
#include "spank/keeper/storage.hpp"

namespace berth::keeper {

// A grant that the user did not size lapses if it is still unopened after this long.
inline constexpr std::chrono::seconds kLapseAfter{30};

class Booking {
  public:
    Booking(const Step& step, Storage& storage) : step_(step), storage_(storage) {}

    // The variables of a step that has no grant. Only a promise takes the ledger. If that cannot be
    // used, they are those of an empty node, and `fault` says why.
    struct Capped {
        LauncherCap cap;
        std::optional<Error> fault;
    };
    Capped cap_launcher(const StepRequest& request);

    // Names the processes that a grant will live as long as.
    void identify(std::vector<Process> tasks, pid_t group, int64_t since);

    // Plans, and stores the grant if the step fits, or its place in the queue if the node is busy.
    // An error is a fault of Berth's own.
    Result<Plan> reserve(const StepRequest& request);
    bool would_fit(const StepRequest& request);
    void wait();
    // Returns whether the step was in the ledger.
    bool release();

    // Its processes use what was granted of this kind, which therefore does not lapse.
    void note_use(Asking kind);
    // Brings the ledger up to date with that. It is apart so that no rank waits for it.
    void store_use();
    // Gives back what is neither promised nor in use, of contexts alone or of all kinds.
    void lapse(Asking kind);
    bool may_lapse(Asking kind) const;

    // As it was admitted. held() is what has not lapsed of it.
    const std::optional<Grant>& grant() const { return grant_; }
    const Resources& held() const { return entry_.grant; }
    const StepEntry& entry() const { return entry_; }
    int quota() const { return quota_; }
    const Amounts& verbs_objects() const { return verbs_objects_; }

  private:
    Result<Plan> try_to_reserve(const StepRequest& request);
    Result<> store_entry();

    const Step& step_;
    Storage& storage_;
    StepEntry entry_;
    std::optional<Grant> grant_;
    bool stored_ = false;
    bool use_is_stored_ = true;
    bool qps_in_use_ = false;
    int quota_ = 0;
    Amounts verbs_objects_;  // The job's share.
};

// The variables of a step that is alone on its node.
LauncherCap idle_cap(const Step& step);

// A job with no promise needs no entry.
Result<> keep_promise(Transaction& transaction, const JobEntry& promise);

// The log's account of a plan.
Decision decision_for(const Result<Plan>& attempt);

}  // namespace berth::keeper
