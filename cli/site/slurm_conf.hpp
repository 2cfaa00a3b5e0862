// What the tools need of slurm.conf. Reading the file asks nothing of the controller, which a
// thousand health checks at once would burden.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "cli/site/slurm_nodes.hpp"
#include "common/environment.hpp"
#include "common/result.hpp"

namespace berth::cli {

// The folder above srun's, for the first srun on PATH or in the usual places.
std::optional<std::filesystem::path> slurm_prefix(const Environment& environment);

// Where Slurm's own commands look: SLURM_CONF, the built-in path, then a configless node's copy.
std::optional<std::string> find_slurm_conf(const Environment& environment);

struct SlurmConf {
    ConfValues settings;                           // Those of the whole cluster.
    std::map<std::string, ConfValues> partitions;  // By name, with what DEFAULT lines gave them.
    std::set<std::string> node_sets;
    std::optional<SlurmNode> node;  // The one that was asked for.

    // False if `node` is certainly not in the partition.
    bool may_have_node(const ConfValues& partition) const;
    // Those of `names` that may be in the partition.
    std::vector<std::string> nodes_in(const ConfValues& partition,
                                      std::vector<std::string> names) const;
};

// Whether `word` is among a setting's comma-separated ones, in any case.
bool lists(const ConfValues& settings, const char* key, std::string_view word);

// A file with a line for each of 100,000 nodes has about 20 MiB.
inline constexpr size_t kMaxSlurmConfBytes = 64 << 20;

// `host` is a node's NodeName or NodeHostname.
Result<SlurmConf> read_slurm_conf(const std::string& path, const std::string& host);

}  // namespace berth::cli
