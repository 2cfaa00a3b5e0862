// The part of `berth stacks` that runs on each node, as a task of the job.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "cli/stacks/report.hpp"

namespace berth::stacks {

// What could keep the user from tracing a process.
struct TraceRules {
    bool dumpable = true;
    int yama_scope = 0;
    bool traced = false;
};

Obstacle why_forbidden(const TraceRules& rules);

// Reads the ranks of `jobs` on this node, and writes the report's lines to standard output. With a
// `step`, the tasks of other steps are left alone. Each process may take `timeout`.
Result<> report_this_node(const std::vector<uint32_t>& jobs, const std::string& step,
                          std::chrono::seconds timeout);

}  // namespace berth::stacks
