// The keeper's dealings with the cgroups that Slurm made for the step.
//
// Slurm signals, kills and waits for all that is in a step's cgroups, and the agent must outlive
// the last task. So what runs as the user goes in the job's, beside the steps', and is under the
// job's limits all the same. Slurm cannot remove that one while it is there, so the keeper does.
#pragma once

#include <string>

#include "common/subprocess.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth::keeper {

class StepCgroup {
  public:
    // Finds the step's cgroup, and moves this process out of the job's.
    static StepCgroup leave(uint32_t job, uint32_t step);

    // Under cgroup v1, or without proctrack/cgroup, only a task shows where the job's cgroups are.
    void learn_from(pid_t task);

    // The folders that tell whether the tasks live, and whether the job does. Either may be empty.
    std::string of_tasks() const;
    std::string of_extern_step() const;

    // Moves a process into the job's cgroup. It does nothing at a site without cgroups.
    Result<> adopt(pid_t process);
    // Calls `work` in a child that is there, if the job's cgroup still is, and has become `user`.
    void run_as(const Identity& user, std::chrono::seconds timeout,
                const std::function<void()>& work);

    // Removes what adopt() made, and the job's cgroup if it is then empty. It takes a lock of
    // Slurm's, for which it may wait for ever.
    void remove() const;
    bool is_in_use() const { return has_adopted_ && (!leaf_.empty() || !v1_.empty()); }
    // The same for the jobs whose keepers were killed.
    void remove_abandoned() const;

    // Sets the rdma controller's limits on verbs objects, for each device. It needs cgroup v2.
    Result<> limit_job(const Amounts& objects) const;
    Result<> limit_step(const Amounts& objects) const;

  private:
    struct Hierarchy {
        std::string root;  // What Slurm locks while it makes or removes a cgroup.
        std::string job;
    };

    std::string step_in(std::string_view path) const;
    void set_step(const std::string& folder);

    uint32_t job_ = 0;
    std::string step_name_;  // Such as "step_3" or "step_batch".
    std::string step_;       // Its folder in the unified hierarchy, or empty.
    std::string freezer_;    // Under v1, its folder in the freezer's.
    std::vector<Hierarchy> v1_;
    std::string leaf_;  // Under v2, where the user's helpers go.
    bool has_adopted_ = false;
};

}  // namespace berth::keeper
