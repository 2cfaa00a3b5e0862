// One step's dealings with the ledger and the decision log. Each call takes the lock briefly.
#pragma once

#include "reservation/ledger/decision.hpp"
#include "reservation/ledger/ledger.hpp"
#include "spank/keeper/step.hpp"

namespace berth::keeper {

class Booking {
  public:
    explicit Booking(Step& step) : step_(step), folder_(ledger_folder(step.policy)) {}

    // Gives the job its quota. If the ledger cannot be used, the cap is that of an empty one and
    // `fault` says why.
    struct Capped {
        LauncherCap cap;
        std::optional<Error> fault;
    };
    Capped cap_launcher(const StepRequest& request);

    // Names the processes that a grant will live as long as.
    void identify(const std::vector<spank::Hello>& tasks);

    // Plans, and stores the grant if the step fits. An error is a fault of Berth's own.
    Result<Plan> reserve(const StepRequest& request);
    bool would_fit(const StepRequest& request);
    void wait();
    void release();

    // Drops the grant, unless a task or a descendant of one still lives.
    void close();
    bool processes_live() const;

    // Lets `claim` through unless the job would then have more contexts than its quota. Returns
    // the job's limit on that HFI if it is refused.
    Result<std::optional<int>> claim_context(const Claim& claim);

    // Fills in what is known of the step, logs the decision and updates the metrics.
    void record(Decision decision);

    std::string grant_file() const { return grant_path(folder_, entry_); }
    const Resources& quota() const { return quota_; }

  private:
    void count_launched();
    Result<Ledger> open();
    Result<Ledger> open_for_quota();
    Situation situation(const Holdings& holdings) const;

    Step& step_;
    std::string folder_;
    StepEntry entry_;
    bool stored_ = false;
    bool checked_for_stale_quotas_ = false;
    Resources quota_;
    std::vector<DeviceUse> use_;  // As of the last call.
};

// The job is over on this node. Returns its user, if it had a quota.
Result<std::optional<uid_t>> end_job(const Policy& policy, uint32_t job);

}  // namespace berth::keeper
