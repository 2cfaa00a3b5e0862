// Launchers: steps that start other processes, or that need no fabric. They are never refused and
// hold no grant. They get the job's cap, so that an mpirun stays within the quota.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reservation/planner/planner.hpp"

namespace berth {

struct StepShape {
    uint32_t step = 0;
    std::string command;  // argv[0]
    bool pty = false;
    bool external_launcher = false;
    bool has_mpi_type = false;
    bool own_allocation = false;
    int nodes = 1;
    int tasks = 1;
};

// Whether the step is a batch script or a part of mpirun, and so may start a rank for each task.
bool may_start_ranks(const StepShape& shape);

// Whether the step gets a grant. Otherwise it is a launcher.
bool is_parallel(const StepShape& shape, const Options& options);

struct LauncherCap {
    bool node_has_hfi = false;
    int quota = 0;
    int each_hfi = 0;         // PSM2's cap. 0: no context may be opened.
    std::optional<int> unit;  // Set when only one HFI can be used.
    int hfis = 0;
    int endpoints = 1;
    int ranks = 0;  // How many the launcher is likely to start here.
    bool oversubscribed = false;
    bool several_nodes = false;
    std::optional<int> qps_each;
    int world = 0;
    // If it starts a rank for each of the job's tasks here, or else for each of its cores:
    int sharers = 0;       // the ranks on a context,
    std::string shortage;  // or why they cannot fit.
    std::vector<std::string> notes;
};

// `tasks` is the job's count on this node, where the step knows it. It is warned if they cannot
// fit.
LauncherCap plan_launcher(const Situation& situation, const Allowance& allowance,
                          const StepRequest& request, std::optional<int> tasks);

}  // namespace berth
