// The planner's answers for a declared step, and for an mpirun of the same shape, on whole, empty
// nodes. Pure functions.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/plan/drawing.hpp"
#include "cli/plan/hostfile.hpp"
#include "cli/plan/node_kinds.hpp"
#include "reservation/planner/planner.hpp"

namespace berth::cli {

struct StepNode {
    std::string name;
    std::shared_ptr<const NodeKind> kind;
    std::optional<int> most;  // The hostfile's max_slots.
    std::vector<int> ranks;
};

// What every node of the step is asked for.
struct StepWish {
    Policy policy;
    Options options;
    Environment environment;  // The user's own PSM2 settings are input to the planner.
    std::optional<int> gpus_per_task;
};

// The answer for the nodes that are of one kind and have as many ranks.
struct NodeGroup {
    std::vector<size_t> members;  // The first is the one that the outcome names.
    RankLimit limit;
    tl::expected<Grant, Refusal> outcome;  // For a declared step.
    int promised = 0;                      // The contexts that it or its job holds, open or not.
    tl::expected<Grant, Refusal> claim;    // For an mpirun with the same ranks.
    RankGpus gpus;
};

struct StepPlan {
    std::vector<StepNode> nodes;
    std::vector<NodeGroup> groups;
    int world = 0;
    long long max_ranks = 0;  // Over all the nodes, those that were left without ranks included.
    std::optional<FabricChoice> fabric;  // Nothing if some node's ports are not known.
    std::string fabric_line;             // What srun would say of nodes that differ.

    bool fits() const;
    bool mpirun_fits() const;
};

// Deals `total` as evenly as `caps` allow, on top of `counts`. Returns what is left over.
int deal_evenly(std::vector<int>& counts, const std::vector<int>& caps, int total);

// Gives the nodes `total` ranks in blocks: up to one for each core first, then up to each node's
// limit. What is left after that is dealt all the same, so that the plan shows the shortage.
Result<> spread_ranks(std::vector<StepNode>& nodes, int total, const StepWish& wish);

// The first of those that take the fewest ranks.
const StepNode& tightest_of(const std::vector<StepNode>& nodes, const StepWish& wish);

// Nodes without ranks are left out of the step.
Result<StepPlan> plan_nodes(const std::vector<StepNode>& nodes, const StepWish& wish);

// The plan's ranks in order, as runs on one node.
std::vector<Host> runs_of(const StepPlan& plan);

}  // namespace berth::cli
