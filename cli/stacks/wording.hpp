// What `berth stacks` prints. Pure functions.
#pragma once

#include <string>
#include <vector>

#include "cli/stacks/launches.hpp"

namespace berth::stacks {

struct Findings {
    std::string job;  // As squeue shows it.
    std::vector<LaunchStacks> launches;
    std::vector<std::string> silent;  // Nodes.
    std::vector<std::string> errors;  // srun's.

    bool has_a_stack() const;
};

std::string stacks_text(const Findings& findings);
std::string stacks_json(const Findings& findings);

}  // namespace berth::stacks
