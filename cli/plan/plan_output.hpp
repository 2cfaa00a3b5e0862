// A plan, for a person or as JSON.
#pragma once

#include <string>
#include <vector>

#include "cli/plan/step_plan.hpp"

namespace berth::cli {

// `assumed` holds for the whole step. Each kind of node has its own as well.
std::string plan_text(const StepPlan& plan, const std::vector<std::string>& assumed);
std::string plan_json(const StepPlan& plan, const std::vector<std::string>& assumed);

}  // namespace berth::cli
