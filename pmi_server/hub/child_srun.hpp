// The srun of a spawned step: its command line, its environment and its process.
#pragma once

#include <thread>

#include "pmi_server/protocol/messages.hpp"
#include "rendezvous/net/loop.hpp"

namespace berth::pmi {

// `nodes` names each rank's node. The step waits for contexts for up to `wait`.
std::vector<std::string> child_arguments(const Spawn& spawn, const std::string& job,
                                         const std::vector<std::string>& nodes,
                                         std::chrono::seconds wait);

// The parent srun's environment, without what describes the parent's own step. Variables that all
// apps agree on are moved into it from `apps`, so that the reservation sees them as the user's.
Environment child_environment(const Environment& parent, std::vector<App>& apps);

// This process's own program, run again. It is killed if it outlives the object.
class ChildSrun {
  public:
    static Result<std::unique_ptr<ChildSrun>> start(Loop& loop, std::vector<std::string> arguments,
                                                    const Environment& environment,
                                                    std::function<void(int exit_code)> on_exit);
    ~ChildSrun();

    void signal(int number) const;

  private:
    explicit ChildSrun(pid_t pid) : pid_(pid) {}

    pid_t pid_;  // Not reaped before the destructor, so it cannot name another process.
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();
    std::thread waiter_;  // SIGCHLD is srun's own.
};

}  // namespace berth::pmi
