// A step's queue pairs, verbs objects and locked memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "reservation/planner/grant.hpp"
#include "reservation/planner/quota.hpp"
#include "reservation/planner/request.hpp"

namespace berth {

// What a rank must be able to lock before verbs is of any use: its queues and a few buffers.
inline constexpr uint64_t kLockedMemoryNeed = 4 << 20;

// Each rank needs one queue pair on each of its rails.
int least_qps(const StepRequest& request);

// A step that names no rails can also do without any, on a node with none or if it asks for none.
bool qps_fit(const StepRequest& request, const Amounts& supply);

// Why a step with --verbs-rails does not fit, as a sentence. Nothing for any other step.
std::optional<std::string> rail_shortage(const Situation& at, const Allowance& allowance,
                                         const StepRequest& request, bool busy);

// Adds queue pairs and verbs objects to `grant`, whose ranks have their CPUs. They must fit.
void grant_qps(Grant& grant, const Inventory& inventory, const StepRequest& request,
               const Allowance& allowance, const Job& job);

// Gives the limit and the need, when the node has a verbs device and the limit is too low.
std::optional<std::string> locked_memory_shortage(const Inventory& inventory,
                                                  const StepRequest& request);

}  // namespace berth
