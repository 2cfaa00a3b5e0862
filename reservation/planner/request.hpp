// What a step, or a launch within one, wants on one node.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "reservation/planner/fabric.hpp"
#include "reservation/planner/options.hpp"

namespace berth {

// Slurm's own limit on the tasks of a step on one node.
inline constexpr int kMaxRanksPerNode = 65535;

struct RankRequest {
    int rank = 0;
    std::vector<int> mask;  // The CPUs that Slurm or the user chose for it. Empty: nobody chose.
    std::vector<int> gpus;  // Indexes into the topology's.
};

struct Fraction {
    int of = 1;
    int in = 1;
};

// A declared step asks for all that it may use. A launch claims one kind, as it opens it.
enum class Asking { grant, contexts, qps };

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

    bool own_allocation = false;  // srun made the job, so fewer tasks would mean a smaller share.
    std::optional<uint64_t> locked_memory;  // The tasks' limit, in bytes.

    Environment environment;  // The user's own variables, without Berth's.
    // What the step's nodes have in common. By default, this node's own best.
    std::optional<FabricChoice> fabric;

    Asking asking = Asking::grant;
    std::optional<Fraction> part;   // Of the job's share. By default, the step's part of its cores.
    int64_t queued_ms = INT64_MAX;  // When it first asked. By default, after every waiter.
    bool multi_ep = false;    // libpsm2 has started with PSM2_MULTI_EP, and so shares no context.
    bool may_crowd = false;   // Nothing else would run, so sharing may pass max_share.
    int ranks_elsewhere = 0;  // The most that any other node has.

    int most_ranks() const { return std::max(static_cast<int>(ranks.size()), ranks_elsewhere); }
};

// A request for `ranks` ranks that nobody has bound, on cores 0 to `cores` - 1, in a step of
// `nodes` nodes.
StepRequest plain_request(int ranks, int cores, int nodes);

}  // namespace berth
