// One step's keeper on one node. It hears from slurmstepd and the tasks, and tells each task
// whether and how to start.
#pragma once

#include "rendezvous/vote/agent_protocol.hpp"
#include "reservation/environment/exports.hpp"
#include "spank/keeper/gate.hpp"
#include "spank/keeper/rdma_cgroup.hpp"
#include "spank/keeper/voter.hpp"

namespace berth::keeper {

class Keeper {
  public:
    Keeper(Loop& loop, int stepd, Step step, StepCgroup cgroup);

    // Until the step ends or, if slurmstepd is killed, until the tasks do.
    Result<> run();

  private:
    void hear_stepd();
    void greet(spank::Hello task, Fd socket);
    void start_launcher(const spank::Hello& task);
    void all_have_arrived();
    void carry_out(const Verdict& verdict);
    void start_ranks(const Verdict& verdict);
    Result<> start_pmi(const Verdict& verdict);
    void limit_verbs_objects(const Grant* grant);
    void answer(int task, const spank::Start& start);
    void outlive_stepd();

    Loop& loop_;
    int stepd_;
    Step step_;
    StepCgroup cgroup_;
    Booking booking_;
    Gate gate_;
    std::optional<Voter> voter_;
    Watch watch_;
    Timer liveness_timer_;

    std::vector<spank::Hello> tasks_;  // By local index.
    std::map<int, Fd> waiting_;        // The sockets of those that have had no answer.
    size_t arrived_ = 0;
    std::optional<spank::Start> common_start_;  // Once it is the same for every task.
    std::string scratch_;
};

}  // namespace berth::keeper
