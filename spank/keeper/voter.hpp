// This node's side of the vote, through the step's agent.
#pragma once

#include "common/packet.hpp"
#include "rendezvous/net/loop.hpp"
#include "spank/keeper/verdict.hpp"
#include "spank/keeper/waiting_room.hpp"

namespace berth::keeper {

class Voter {
  public:
    struct Handlers {
        std::function<void(int seconds)> on_delay;  // The verdict may take that much longer.
        std::function<void(Verdict)> on_verdict;    // Once.
        std::function<void(const FabricChoice&)> on_fabric;  // It is not this node's own best.
    };

    // Starts the agent, which connects while the tasks are still being forked.
    Voter(Loop& loop, const Step& step, Books& books, WaitingRoom& room, Booking& booking,
          Handlers handlers);
    ~Voter() { dismiss_agent(); }

    // Starts the agent anew in the task's mount namespace, if Slurm has given the job one, as the
    // tasks must see the agent's files in /tmp.
    void share_files_with(pid_t task);

    // All tasks have arrived.
    void begin(StepRequest request, int member);
    // A task has ended before the verdict.
    void withdraw();

    Result<> tell_agent(uint16_t type, std::string_view body, int fd = -1);
    // The agent exits when its socket closes. Dismissing it also waits for that.
    void hang_up();
    void dismiss_agent();
    pid_t agent_pid() const { return agent_pid_; }  // 0 if there is none.
    bool decided() const { return decided_; }

  private:
    Result<> start_agent(int mount_namespace = -1);
    void hear_agent();
    void turn_to(const FabricChoice& fabric);
    void obey(const vote::Order& order);
    void try_to_reserve();
    void cast(int round);
    void watch_for_room(int round);
    void allow_silence(int seconds);
    void decide_alone(const std::string& why);
    void conclude(vote::Order order, bool srun_has_spoken);

    Loop& loop_;
    const Step& step_;
    Books& books_;
    WaitingRoom& room_;
    Booking& booking_;
    Handlers handlers_;
    Fd agent_;
    pid_t agent_pid_ = 0;
    Watch watch_;
    std::optional<std::string> cut_off_;  // Why srun cannot be heard.
    std::optional<StepRequest> request_;
    int member_ = 0;
    Standing standing_;
    bool decided_ = false;
    std::optional<std::chrono::steady_clock::time_point> waiting_since_;
    Timer silence_, reaper_;
};

}  // namespace berth::keeper
