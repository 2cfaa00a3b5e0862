// The adapter for SPANK: all that the plugin asks of the Slurm process that it is loaded into.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "rendezvous/net/tcp.hpp"
#include "spank/protocol.hpp"

struct spank_handle;

namespace berth::slurm {

enum class Context { srun, allocator, stepd, slurmd, job_script };
Context context();

// To Slurm's log, which in srun is stderr.
void log_error(const std::string& message);

PortRange srun_port_range();
std::vector<std::string> expand_nodes(const std::string& list);
std::string compress_nodes(const std::vector<std::string>& nodes);

struct StepLaunch {
    uint32_t job = 0;
    uint32_t step = 0;
    int nodes = 0;
    int tasks = 0;
    std::vector<std::string> command;
};

class Handle {
  public:
    explicit Handle(spank_handle* handle) : handle_(handle) {}

    // Adds Berth's options. `take` is told of each one that is given, and says if its value is
    // good.
    using TakeOption = bool (*)(const char* name, const char* value);
    void register_options(TakeOption take) const;

    uint32_t job() const;
    uid_t user() const;
    StepLaunch launch() const;  // In srun.

    // In slurmstepd, with the policy and the options left empty. Nothing for the extern step.
    std::optional<spank::StepFacts> step_facts() const;
    int task_index() const;
    int task_wait_status() const;

    // The step's environment, which in a task is that task's alone.
    Environment environment() const;
    void change_environment(const Environment& from, const Environment& to) const;

  private:
    spank_handle* handle_;
};

}  // namespace berth::slurm
