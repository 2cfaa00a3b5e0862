// What a keeper has to find out: from the node, and through berth-probe from the controller. Slow
// answers are kept in the state folder, so that few steps pay for them.
#pragma once

#include "reservation/inventory/node_facts.hpp"
#include "spank/keeper/step.hpp"

namespace berth::keeper {

Step study_step(spank::StepFacts facts);

// Has the controller kill a step on all its nodes.
Result<> kill_step(uint32_t job, uint32_t step);

// Those of `jobs` that the controller says are over here. None, if it does not answer.
std::vector<uint32_t> ended_jobs(const std::string& node, const std::vector<uint32_t>& jobs);

}  // namespace berth::keeper
