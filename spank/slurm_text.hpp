// The lists that Slurm puts in variables and in its answers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/environment.hpp"

namespace berth::spank {

// The number in variable `name`, or `otherwise`.
int count_in(const Environment& environment, const char* name, int otherwise);

// "2(x3),1" has 7 tasks, of which the first node has 2. A malformed list has none.
struct TaskCounts {
    int first_node = 0;
    int total = 0;
    int most = 0;  // On any one node.
};
TaskCounts task_counts(std::string_view tasks_per_node);

// The tasks of the allocation that `environment` is in, in all its components. 0 outside one.
int allocation_tasks(const Environment& environment);

// A task's GPUs, in the node's PCI order.
std::vector<int> task_gpus(const Environment& environment);

}  // namespace berth::spank
