// What a keeper asks through berth-probe, so that it can give up: of the node, and of the
// controller. After the controller has once been silent, further questions fail at once for a
// while.
#pragma once

#include "reservation/inventory/node_facts.hpp"

namespace berth::keeper {

// It also leaves the topology in `state_dir`, for the PMI server.
Result<NodeFacts> probe_node(const std::string& node, const std::string& state_dir);

Result<int> ask_schedulable_cores(const std::string& node);
Result<JobFacts> ask_about_job(const std::string& node, uint32_t job);

// Those of `jobs` that the controller says are over here. None, if it does not answer.
std::vector<uint32_t> ask_ended_jobs(const std::string& node, const std::vector<uint32_t>& jobs);

// Has the controller kill a step on all its nodes.
Result<> kill_step(uint32_t job, uint32_t step);

}  // namespace berth::keeper
