// Whether a step is declared. srun and every node must come to the same answer.
#pragma once

#include <string>

#include "reservation/planner/options.hpp"

namespace berth {

struct StepShape {
    uint32_t step = 0;
    std::string command;  // argv[0]
    bool pty = false;
    bool external_launcher = false;
    bool has_mpi_type = false;
    bool chose_mpi_type = false;  // The user did, and not the site's default.
    bool declines_pmi = false;    // The user chose the type "none".
    bool runs_mpi = false;        // The command is an MPI program, and Berth's PMI would serve it.
    bool own_allocation = false;
    int nodes = 1;
    int tasks = 1;
};

// Whether `program`, a path or the kernel's short name for a process, is an mpirun or its daemon.
bool is_part_of_mpirun(std::string_view program);
bool is_hydra_proxy(std::string_view program);
bool is_open_mpi_daemon(std::string_view program);

// Whether the step is a script, a shell or a part of mpirun. Its tasks are then no ranks, but may
// start some.
bool may_start_ranks(const StepShape& shape);

// Whether --berth-fabric brings Berth's PMI, as the user has chosen no other for the step's tasks.
bool fabric_brings_pmi(const StepShape& shape, const Options& options);

// Whether the user has said that the step's tasks use the fabric. Only such a step gets a grant.
bool is_declared(const StepShape& shape, const Options& options);

// Whether its tasks may be the ranks of one program, which would need a PMI server and a common
// key. That reserves nothing.
bool may_be_parallel(const StepShape& shape, const Options& options);

}  // namespace berth
