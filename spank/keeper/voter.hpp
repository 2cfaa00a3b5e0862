// The step's agent, and the timers, through which this node takes part in the vote.
#pragma once

#include "common/packet.hpp"
#include "rendezvous/net/loop.hpp"
#include "spank/keeper/capacity_watch.hpp"
#include "spank/keeper/node_vote.hpp"

namespace berth::keeper {

class Voter {
  public:
    struct Handlers {
        std::function<void(int seconds)> on_delay;  // The verdict may take that much longer.
        std::function<void(Verdict)> on_verdict;    // Once.
        std::function<void(const FabricChoice&)> on_fabric;  // It is not this node's own best.
    };

    // Starts the agent, which connects while the tasks are still being forked.
    Voter(Loop& loop, const Step& step, Storage& storage, CapacityWatch& capacity, Booking& booking,
          Handlers handlers);
    ~Voter() { dismiss_agent(); }

    // Starts the agent anew in the task's mount namespace, if Slurm has given the job one, as the
    // tasks must see the agent's files in /tmp.
    void share_files_with(pid_t task);

    NodeVote& vote() { return vote_; }

    Result<> tell_agent(uint16_t type, std::string_view body, int fd = -1);
    // The agent exits when its socket closes. Dismissing it also waits for that.
    void hang_up();
    void dismiss_agent();
    pid_t agent_pid() const { return agent_pid_; }  // 0 if there is none.

  private:
    Result<> start_agent(int mount_namespace = -1);
    void hear_agent();
    NodeVote::Links links();

    Loop& loop_;
    const Step& step_;
    CapacityWatch& capacity_;
    Handlers handlers_;
    Fd agent_;
    pid_t agent_pid_ = 0;
    Watch watch_;
    NodeVote vote_;
    Timer silence_, reaper_;
};

}  // namespace berth::keeper
