// This node's processes, from /proc and from Slurm.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "cli/stacks/children.hpp"
#include "cli/stacks/ranks.hpp"

namespace berth::stacks {

// From /proc/TID/status, which never waits for the thread.
struct ThreadStatus {
    std::string name;
    char state = 0;  // As ps shows it.
    pid_t parent = 0;
    pid_t tracer = 0;
    uid_t uid = 0;
    long long resident_kib = 0;
    long long switches = 0;  // How often it has left a CPU.
};

// Nothing for a thread that has ended.
std::optional<ThreadStatus> status_of(pid_t tid);

// Those that have not ended. The main thread comes first, if it is among them.
std::vector<pid_t> live_threads(pid_t pid);

struct ProcessTable {
    std::vector<Process> processes;
    bool slurm_listed = false;
    std::map<pid_t, Error> failures;  // Why a process has no insides.
};

// The user's processes and the job's, but for those of `berth` itself.
ProcessTable read_processes(const std::vector<uint32_t>& jobs, const Children& children);

}  // namespace berth::stacks
