// The few settings of slurm.conf that the tools need. Reading the file asks nothing of the
// controller, which a thousand health checks at once would burden.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/environment.hpp"
#include "common/result.hpp"

namespace berth::cli {

// Where Slurm's own commands look: SLURM_CONF, the built-in path, then a configless node's copy.
std::optional<std::string> find_slurm_conf(const Environment& environment);

// Settings by their names in lower case. The lines of nodes and partitions are left out.
using SlurmConf = std::map<std::string, std::string, std::less<>>;

// A file with a line for each of 100,000 nodes has about 20 MiB.
inline constexpr size_t kMaxSlurmConfBytes = 64 << 20;
Result<SlurmConf> read_slurm_conf(const std::string& path);

}  // namespace berth::cli
