// Where spawned ranks go. Pure functions.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// Each rank's node is named on srun's command line, where Linux allows 128 KiB to one argument.
inline constexpr int kMaxSpawnRanks = 8192;

struct NodeShare {
    std::string node;
    int tasks = 0;  // What the allocation planned for the node.
    int room = 0;   // The ranks that its CPUs can hold, at the job's CPUs for each task.
};

// From SLURM_JOB_NODELIST and SLURM_JOB_CPUS_PER_NODE, and SLURM_TASKS_PER_NODE if that fits them.
Result<std::vector<NodeShare>> read_allocation(const Environment& environment);

// Each new rank's node. The tasks that the allocation planned are filled first and then its other
// CPUs, around the ranks that are `running` on each node. An app with hosts takes them in turn.
Result<std::vector<std::string>> place_ranks(const Spawn& spawn,
                                             const std::vector<NodeShare>& allocation,
                                             std::map<std::string, int> running);

}  // namespace berth::pmi
