// The policy and the options, as this Slurm process was given them.
#pragma once

#include "reservation/planner/options.hpp"
#include "reservation/planner/policy.hpp"
#include "spank/slurm/handle.hpp"

namespace berth::spank {

struct PluginSettings {
    std::vector<std::string> words;
    SitePolicy policy{{}};
    Environment options;  // By name, without the dashes.
};

const PluginSettings& settings();

// Registers the options, and names each bad word of the policy in Slurm's log.
void load_settings(const slurm::Handle& slurm, const std::vector<std::string>& words);

// In srun, sbatch and salloc: the options over their twins in this process's environment.
Result<Options> given_options();

}  // namespace berth::spank
