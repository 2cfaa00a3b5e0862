// `berth explain`: what was decided for a job's steps and launches, and why.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reservation/ledger/decision.hpp"

namespace berth::cli {

struct StepChoice {
    uint32_t job = 0;  // That of an array stands for all its tasks.
    std::optional<uint32_t> step;
    std::optional<uint32_t> task;  // Of the array.

    bool matches(const Decision& decision) const;
};

// "812", "812.3" or "812.batch", and "812_5" for a task of an array.
Result<StepChoice> parse_step_choice(std::string_view text);

// In order of job, run, step, launch, node and time. A line that was in two logs counts once.
std::vector<Decision> in_order(std::vector<Decision> decisions);

// Both take decisions in order.
std::string explain_text(const std::vector<Decision>& decisions);
std::string explain_json(const std::vector<Decision>& decisions);

}  // namespace berth::cli
