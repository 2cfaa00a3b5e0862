// The ledger and the decision log, as one step's keeper sees them. Its decisions do no other I/O,
// so a test can run them on storage of its own.
#pragma once

#include <memory>

#include "reservation/ledger/decision.hpp"
#include "reservation/planner/planner.hpp"

namespace berth::keeper {

// The node as it is now. No other keeper can change the ledger while this lives.
class Transaction {
  public:
    virtual ~Transaction() = default;
    virtual Situation situation() const = 0;
    virtual Result<> store(const JobEntry& job) = 0;
    virtual Result<> store(const StepEntry& step, std::string_view grant_json) = 0;
    virtual void drop(const StepEntry& step) = 0;
};

class Storage {
  public:
    virtual ~Storage() = default;

    // An error is a fault of Berth's own.
    virtual Result<std::unique_ptr<Transaction>> begin() = 0;

    // The same for a caller that will write nothing. Others may change the ledger meanwhile.
    virtual Result<std::unique_ptr<const Transaction>> peek() { return begin(); }

    // After begin() has failed: drops the entry as soon as the ledger can be had again.
    virtual void drop_later(const StepEntry& step) = 0;

    // A node may not see a job end, and so keep its promise. A step that comes up short calls this,
    // outside a transaction, to have the controller asked. True if a promise has gone.
    virtual bool drop_ended_jobs() = 0;

    // Fills in what is known of the step, logs the decision and updates the metrics.
    virtual void record(Decision decision) = 0;
    virtual void update_metrics() = 0;
};

}  // namespace berth::keeper
