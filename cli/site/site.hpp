// The site's configuration, as this machine has it.
#pragma once

#include <optional>
#include <string>

#include "cli/site/plugstack.hpp"
#include "cli/site/slurm_conf.hpp"
#include "reservation/planner/policy.hpp"

namespace berth::cli {

struct Site {
    std::string node;  // Slurm's name for this machine, or else the host's.
    std::optional<std::string> slurm_conf_path;  // Nothing on a machine without Slurm.
    SlurmConf slurm;
    std::string plugstack_path;  // Empty on a machine without Slurm.
    Plugstack plugstack;
    SitePolicy policy{std::vector<std::string>{}};  // The defaults, unless Berth is loaded.
};

// `plugstack`, unless it is empty, is read in place of the file that slurm.conf names.
Result<Site> read_site(const Environment& environment, const std::string& plugstack);

}  // namespace berth::cli
