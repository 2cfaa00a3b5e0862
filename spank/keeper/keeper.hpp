// One step's keeper on one node. It hears from slurmstepd and the tasks, and tells each task
// whether and how to start.
#pragma once

#include "rendezvous/vote/agent_protocol.hpp"

#include "reservation/environment/networks.hpp"
#include "spank/keeper/claim_server.hpp"
#include "spank/keeper/gate.hpp"
#include "spank/keeper/node_storage.hpp"
#include "spank/keeper/step_cgroup.hpp"
#include "spank/keeper/voter.hpp"

namespace berth::keeper {

class Keeper {
  public:
    Keeper(Loop& loop, int stepd, Step step, IoThread& state, StepCgroup cgroup);

    // Until the step ends or, if slurmstepd is killed, until the tasks do.
    Result<> run();

  private:
    void contain_agent();
    void clean_up();
    void hear_stepd();
    void greet(spank::Hello task, Fd socket);
    void prepare_tasks(const spank::Hello& first);
    spank::Start start_without_grant(int task);
    void write_library_files(const NetworkAdvice& advice);
    void all_have_arrived();
    void carry_out(const Verdict& verdict);
    void start_ranks(const Verdict& verdict);
    Result<> start_pmi(const Verdict& verdict);
    void limit_verbs_objects(const Grant* grant);
    void answer(int task, spank::Start start);
    void lapse();
    std::string grant_file() const;
    void outlive_stepd();

    Loop& loop_;
    int stepd_;
    Step step_;
    IoThread& state_;
    StepCgroup cgroup_;
    NodeStorage storage_;
    CapacityWatch capacity_;
    Booking booking_;
    Launches launches_;
    ClaimServer claims_;
    Gate gate_;
    std::optional<Voter> voter_;
    Watch watch_;
    Timer liveness_timer_, lapse_timer_;

    std::vector<spank::Hello> tasks_;  // By local index.
    std::map<int, Fd> waiting_;        // The sockets of those that have had no answer.
    size_t arrived_ = 0;
    std::vector<pid_t> task_pids_;           // By local index, and 0 until the task has arrived.
    std::optional<Booking::Capped> capped_;  // The variables of a managed step that has no grant.
    std::string claim_folder_;               // Empty: its processes cannot claim.
    std::string hook_;
    std::optional<spank::Start>
        late_start_;  // After a verdict other than `admit`, for tasks still to come.
    std::string scratch_;
    bool step_has_ended_ = false;
};

}  // namespace berth::keeper
