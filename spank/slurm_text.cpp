#include "spank/slurm_text.hpp"

#include <algorithm>

#include "common/slurm_counts.hpp"
#include "common/text.hpp"

namespace berth::spank {

int count_in(const Environment& environment, const char* name, int otherwise) {
    const auto count = parse_number<int>(lookup(environment, name).value_or(""));
    return count >= 0 ? *count : otherwise;
}

TaskCounts task_counts(std::string_view tasks_per_node) {
    const auto runs = parse_count_runs(tasks_per_node);
    if (!runs || runs->empty()) return {};
    long long total = 0;
    int most = 0;
    for (const CountRun& run : *runs) {
        total += 1LL * run.count * run.nodes;
        most = std::max(most, run.count);
    }
    return {runs->front().count, static_cast<int>(std::min<long long>(total, INT32_MAX)), most};
}

int allocation_tasks(const Environment& environment) {
    if (!environment.contains("SLURM_JOB_ID")) return 0;
    std::string components;
    for (const auto& [name, value] : environment) {
        if (name.starts_with("SLURM_TASKS_PER_NODE_HET_GROUP_")) components += value + ",";
    }
    if (!components.empty()) return task_counts(components).total;
    return count_in(environment, "SLURM_NTASKS",
                    task_counts(lookup(environment, "SLURM_TASKS_PER_NODE").value_or("")).total);
}

std::vector<int> task_gpus(const Environment& environment) {
    const auto list = [&](const char* name) {
        return parse_ranges(lookup(environment, name).value_or("")).value_or(std::vector<int>{});
    };
    std::vector<int> visible;
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"}) {
        if (visible.empty()) visible = list(name);
    }
    // Under ConstrainDevices, a task's GPUs are numbered within the step's, not within the node's.
    const std::vector<int> steps = list("SLURM_STEP_GPUS");
    const auto is_steps = [&](int gpu) {
        return std::find(steps.begin(), steps.end(), gpu) != steps.end();
    };
    if (steps.empty() || std::all_of(visible.begin(), visible.end(), is_steps)) return visible;
    std::vector<int> gpus;
    for (const int index : visible) {
        if (index < std::ssize(steps)) gpus.push_back(steps[index]);
    }
    return gpus;
}

}  // namespace berth::spank
