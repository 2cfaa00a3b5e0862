// The keeper's dealings with the cgroups that Slurm made for the step.
#pragma once

#include <string>

#include "common/result.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth::keeper {

class StepCgroup {
  public:
    // Finds the step's cgroup, and moves this process out of the job's: Slurm kills what is in
    // there when the step ends, and cannot remove one that is still in use.
    static StepCgroup leave();

    // Sets the rdma controller's limits on verbs objects, for each device. It needs cgroup v2.
    Result<> limit_job(const Amounts& objects) const;
    Result<> limit_step(const Amounts& objects) const;

  private:
    std::string step_;  // Its folder in the unified hierarchy, or empty.
};

}  // namespace berth::keeper
