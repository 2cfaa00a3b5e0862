// `berth plan`: from its arguments to nodes, and from there to the planner's answer.
#pragma once

#include <optional>
#include <string>

#include "cli/output.hpp"
#include "cli/plan/hostfile.hpp"
#include "cli/site/site.hpp"

namespace berth::cli {

struct PlanArguments {
    std::optional<int> ranks;
    std::optional<int> nodes;
    std::string nodelist;
    std::string hostfile;

    std::string topology;
    std::string inventory;
    std::optional<int> contexts;
    std::optional<int> hfis;
    std::optional<int> qps;
    std::optional<int> gpus_per_task;
    std::string partition;
    bool no_slurm = false;
    Environment options;  // srun's, by name.

    std::string write_hostfile;
    HostfileFormat format = HostfileFormat::slurm;
    bool json = false;
};

Result<Answer> run_plan(const PlanArguments& arguments, const Site& site,
                        const Environment& environment);

}  // namespace berth::cli
