// Which of a node's processes are a job's ranks. Pure functions.
//
// A rank starts at a task of Slurm's, or at a process to which a launcher such as mpirun has given
// a number. Its descendants inherit that number, and one of them is the program: the rest are
// wrappers and helpers. A task with further ranks below it is a launcher, and no rank itself.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/codec.hpp"
#include "common/environment.hpp"

namespace berth::stacks {

// What has to be read from a process's memory, or is shown only to its owner.
struct Insides {
    std::string program;    // The last part of its file's path.
    Environment variables;  // Those that is_rank_variable() takes.
    std::string world;      // What world_in_arguments() makes of its command line.
    bool has_mpi = false;
    BERTH_FIELDS(program, variables, world, has_mpi)
};

bool is_rank_variable(std::string_view name);

// MPICH's Hydra tells only its proxies which launch they belong to.
std::string world_in_arguments(const std::vector<std::string_view>& arguments);

// A line of `scontrol listpids`.
struct Membership {
    uint32_t job = 0;
    std::string step;  // "3", "batch", or "3+1" for a component of a heterogeneous step.
    std::optional<int> task;
    BERTH_FIELDS(job, step, task)
};

struct Process {
    pid_t pid = 0;
    pid_t parent = 0;
    std::string name;  // The kernel's, of at most 15 bytes.
    long long resident_kib = 0;
    std::optional<Insides> insides;
    std::optional<Membership> membership;
};

enum class Role : uint8_t {
    task,      // Slurm started it.
    launched,  // Another launcher did.
    launcher,  // A task that starts others: a batch script, mpirun, or one of its daemons.
};

// What the ranks of one launch have in common on a node.
struct Source {
    Role role = Role::task;
    uint32_t job = 0;  // 0 for one that ssh has started outside any job.
    std::string step;
    std::string world;      // Tells launchers' launches apart.
    int size = 0;           // The ranks on all nodes, or 0 if that is not known.
    bool relative = false;  // Ranks are counted from the step's component, as Slurm's tasks are.
    BERTH_FIELDS(role, job, step, world, size, relative)
};

struct Rank {
    Source source;
    std::optional<int> number;
    pid_t pid = 0;  // The process whose stack stands for it.
};

// `jobs` are the components of the job. Where Slurm has not listed the processes, each one's own
// variables say which step it is in.
std::vector<Rank> find_ranks(std::vector<Process> processes, const std::vector<uint32_t>& jobs,
                             bool slurm_listed);

}  // namespace berth::stacks
