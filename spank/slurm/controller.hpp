// The adapter for the controller. Each call is one RPC, and blocks for as long as Slurm lets it.
#pragma once

#include <string>

#include "common/result.hpp"
#include "reservation/inventory/node_facts.hpp"

namespace berth::slurm {

// For a program that is not one of Slurm's own.
void start_client();

Result<JobFacts> ask_about_job(uint32_t job, const std::string& node);

// The job's --gres, such as "gres:gpu:2,gres:hfi:4".
Result<std::string> ask_gres_request(uint32_t job);

Result<int> ask_schedulable_cores(const std::string& node);

// Each node's count of that GRES, by name. It is 0 where a node has none.
Result<Amounts> ask_gres_of_nodes(const std::string& gres);

Result<> kill_step(uint32_t job, uint32_t step);

// Whether the slurmd of each of `nodes` says that the step is running there.
bool has_step(uint32_t job, uint32_t step, std::string nodes);

}  // namespace berth::slurm
