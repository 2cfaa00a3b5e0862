// Facts that take berth-probe to find, kept in the state folder so that few steps pay for them.
#pragma once

#include "reservation/inventory/node_facts.hpp"

namespace berth::keeper {

Result<NodeFacts> node_facts(const std::string& state_dir, const std::string& node,
                             const std::vector<Device>& devices);

// Asks the controller once for each job on this node.
Result<JobFacts> job_facts(const std::string& state_dir, const std::string& node, uint32_t job);

// Those of `jobs` that the controller says are over here. None, if it does not answer.
std::vector<uint32_t> ended_jobs(const std::string& node, const std::vector<uint32_t>& jobs);

}  // namespace berth::keeper
