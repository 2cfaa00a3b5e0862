// The gate of `mode=enforce`: it answers the tasks' requests for HFI contexts.
//
// The kernel reads the request after the gate has, so a program can still slip through on
// purpose. The gate stops mistakes.
#pragma once

#include <linux/seccomp.h>

#include <map>

#include "common/fd.hpp"
#include "rendezvous/net/loop.hpp"
#include "spank/keeper/launches.hpp"
#include "spank/keeper/step_cgroup.hpp"

namespace berth::keeper {

class Gate {
  public:
    Gate(Loop& loop, const Step& step, StepCgroup& cgroup, Storage& storage, Booking& booking,
         Launches& launches)
        : loop_(loop),
          step_(step),
          cgroup_(cgroup),
          storage_(storage),
          booking_(booking),
          launches_(launches) {}

    bool is_needed() const;
    void guard(Fd listener);

  private:
    struct Post {
        Fd listener;
        Watch watch;
    };
    void answer(int listener);
    std::optional<std::string> objection(const seccomp_notif& request, pid_t process);
    void explain(pid_t process, const std::string& objection);

    Loop& loop_;
    const Step& step_;
    StepCgroup& cgroup_;
    Storage& storage_;
    Booking& booking_;
    Launches& launches_;
    std::optional<StepEntry> claim_;  // For the programs that go round the hook.
    std::map<int, Post> posts_;
    bool has_explained_ = false;
};

}  // namespace berth::keeper
