// Puts a refusal into words, with options that the planner has tried and found to fit.
#pragma once

#include "reservation/planner/planner.hpp"

namespace berth {

Refusal explain_refusal(const Situation& situation, const Allowance& allowance,
                        const StepRequest& request, Limit limit, bool busy);

}  // namespace berth
