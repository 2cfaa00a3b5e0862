// What Slurm's controller knows of a job. It is asked through squeue and sattach.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "cli/log/explain.hpp"
#include "common/result.hpp"

namespace berth::stacks {

// A job that is not heterogeneous has one.
struct Component {
    uint32_t id = 0;
    std::string shown;  // As squeue has it: "812", "812_5" or "812+1".
    std::string state;
    uid_t owner = 0;
    std::vector<std::string> nodes;
};

// One component of a step.
struct Step {
    uint32_t job = 0;
    std::string id;  // "3", "3+1" or "batch".
    int tasks = 0;
    std::string name;
};

// The name of the steps that `berth stacks` itself starts.
inline constexpr std::string_view kReaderName = "berth-stacks";

struct Job {
    std::vector<Component> components;
    std::vector<Step> steps;  // In the order of their components.
};

// Of those that squeue lists for `choice`, the components of the job that it means. Fails unless
// that job is running and belongs to `user`.
Result<std::vector<Component>> choose_components(std::vector<Component> listed,
                                                 const cli::StepChoice& choice, uid_t user);

Result<Job> ask_for_job(const cli::StepChoice& choice);

// The node of each task, counted from the start of its component. Empty once the step has ended.
using Layout = std::map<int, std::string>;
Layout ask_for_layout(const Step& step);

}  // namespace berth::stacks
