// What a step wants on one node.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "reservation/planner/options.hpp"

namespace berth {

// Slurm's own limit on the tasks of a step on one node.
inline constexpr int kMaxRanksPerNode = 65535;

struct RankRequest {
    int rank = 0;
    std::vector<int> mask;  // The CPUs that Slurm or the user chose for it. Empty: nobody chose.
    std::vector<int> gpus;  // Indexes into the topology's.
};

struct StepRequest {
    uint32_t step = 0;
    std::vector<RankRequest> ranks;  // This node's, in local order.
    int nodes = 1;
    int world = 1;
    Options options;
    std::string job_key;

    std::vector<int> cores;   // The step's, as Slurm numbers them.
    std::vector<int> cpuset;  // The CPUs that its tasks may use. Empty: all of its cores'.
    int cpus_per_task = 1;
    bool overlaps = false;        // srun --overlap: other steps may want the same cores.
    bool own_allocation = false;  // srun made the job, so fewer tasks would mean a smaller share.
    std::optional<uint64_t> locked_memory;  // The tasks' limit, in bytes.

    Environment environment;  // The user's own variables, without Berth's.
};

// A request for `ranks` ranks that nobody has bound, on cores 0 to `cores` - 1, in a step of
// `nodes` nodes.
StepRequest plain_request(int ranks, int cores, int nodes);

}  // namespace berth
