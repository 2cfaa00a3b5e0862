// `berth stacks`: where a running job's ranks are.
//
// The command starts itself on each of the job's nodes, as a step of that job. There it finds the
// ranks, reads their stacks and groups them. The command merges the nodes' groups and prints them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/output.hpp"

namespace berth::stacks {

// Several times what a launch takes on a busy cluster.
inline constexpr int kDefaultTimeoutSeconds = 15;
inline constexpr int kMaxTimeoutSeconds = 600;  // srun gives up on a launch then.

struct StacksArguments {
    std::string step;  // JOB[.STEP]
    std::optional<int> timeout;
    bool json = false;
    std::vector<uint32_t> on_node;  // The job's components, when this is the reader on a node.
};

Result<cli::Answer> run_stacks(const StacksArguments& arguments);

}  // namespace berth::stacks
