// What the plugin tells berth-keeper, from slurmstepd and from each task, and what it answers.
// No user's code runs in any of these processes while they speak.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/codec.hpp"
#include "common/environment.hpp"

namespace berth::spank {

// A plugin that was loaded before an upgrade may start the new keeper, which then steps aside.
inline constexpr int kKeeperProtocol = 3;

enum Type : uint16_t {
    kStep = 1,    // StepFacts, and perhaps the file of exit_notice.hpp. It comes first.
    kGateQuery,   // With a socket, on which kGateYes or its end is the answer.
    kGate,        // With the listener of a task's seccomp filter.
    kHello,       // Hello, with a socket for kMoreTime and kStart if the task waits.
    kTaskExited,  // agent::TaskExit
    kStepEnded,
    kGateYes,
    kMoreTime,  // How many more seconds the verdict may take.
    kStart,     // Start
};

struct StepFacts {
    int protocol = kKeeperProtocol;
    std::vector<std::string> policy;
    std::string node;

    // From the signed credential.
    uint32_t job = 0;
    uint32_t step = 0;
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::vector<uint32_t> groups;
    std::string job_cores;
    std::string step_cores;

    // The user's word. The counts are those of one heterogeneous component.
    int nodes = 1;
    int node_index = 0;
    int local_tasks = 0;
    int cpus_per_task = 1;
    std::string command;
    std::vector<std::string> arguments;  // The command, with its name.
    Environment options;                 // By name, without the dashes.
    Environment environment;

    BERTH_FIELDS(protocol, policy, node, job, step, uid, gid, groups, job_cores, step_cores, nodes,
                 node_index, local_tasks, cpus_per_task, command, arguments, options, environment)
};

struct Hello {
    int local_index = 0;
    int rank = 0;
    int member = 0;
    int pid = 0;
    int group = 0;
    std::vector<int> mask;
    std::vector<int> gpus;
    std::optional<uint64_t> locked_memory;
    std::string folder;  // Where the task starts.

    BERTH_FIELDS(local_index, rank, member, pid, group, mask, gpus, locked_memory, folder)
};

struct Start {
    int exit_code = 0;  // Other than 0, the task must not run.
    std::vector<std::string> say;
    Environment set;
    std::vector<std::string> unset;
    Environment advice;     // To be set too, unless a library's own files have made the choice.
    std::vector<int> cpus;  // Empty: the mask stays.
    bool pmi = false;       // The agent speaks next, on the same socket.
    bool hides_slurms_pmi = false;
    std::string hook;  // The folder of the claim hook. Empty: the task gets none.

    BERTH_FIELDS(exit_code, say, set, unset, advice, cpus, pmi, hides_slurms_pmi, hook)
};

// No task waits longer than this, whatever happens. srun gives up on a launch after 600 s.
inline constexpr int kMaxTaskWaitSeconds = 500;

}  // namespace berth::spank
