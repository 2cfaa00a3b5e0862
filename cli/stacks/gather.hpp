// Starts a reader on each of a job's nodes, and collects their reports.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include "cli/stacks/job.hpp"
#include "cli/stacks/report.hpp"

namespace berth::stacks {

struct Gathered {
    std::map<std::string, Report> reports;  // By node.
    std::vector<std::string> silent;        // The nodes that have none.
    std::vector<std::string> errors;        // The first few lines of srun's own.
};

// Takes from this process's environment whatever Slurm's commands would read as options, such as
// those that a job's shell inherits. What says where the controller is, stays.
void clear_slurm_options();

// `reader` is the command for each node. It gives up on those that are left after `timeout` in
// which none has said anything.
Result<Gathered> gather(const Job& job, const std::vector<std::string>& reader,
                        std::chrono::seconds timeout);

}  // namespace berth::stacks
