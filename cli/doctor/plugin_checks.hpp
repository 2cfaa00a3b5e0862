// Whether Slurm loads Berth's plugin, and with the policy that the site meant.
#pragma once

#include <cstdint>
#include <optional>

#include "cli/doctor/finding.hpp"
#include "cli/site/site.hpp"

namespace berth::cli {

// The `plugin_version` in a Slurm plugin's file, which is read and not loaded.
std::optional<uint32_t> plugin_version_in(std::string_view elf);

// The folder of the programs that the site's plugin starts, if they are all there.
std::optional<std::string> find_helpers(const Site& site);

Findings check_plugstack(const Site& site);
Findings check_policy(const Site& site);
Findings check_plugin(const Site& site);
// Whether the plugin would find the libfabric provider of --berth-fabric.
Findings check_provider(const Site& site);

}  // namespace berth::cli
