// From the nodes' reports to launches: sets of ranks that were started, and are numbered, together.
// Pure functions.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/stacks/gather.hpp"

namespace berth::stacks {

struct LaunchStacks {
    std::string step;           // Such as "812.3". An mpirun's is that of its daemons.
    std::vector<Group> groups;  // Smallest first, with the ranks that were not found.
};

using AskForLayout = std::function<Layout(const Step&)>;

// The launches with a rank in `step`, such as "3" or "batch", or in any step if that is empty. If
// there are none, the scripts and launchers that run there stand in for them.
std::vector<LaunchStacks> find_launches(const Job& job, const Gathered& gathered,
                                        const std::string& step, const AskForLayout& layout_of);

}  // namespace berth::stacks
