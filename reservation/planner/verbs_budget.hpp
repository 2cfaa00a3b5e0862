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

// Each rank needs one queue pair, unless the step asks for none.
bool qps_fit(const StepRequest& request, const Amounts& supply);

// Adds queue pairs and verbs objects to `grant`, whose ranks have their CPUs. They must fit.
void grant_qps(Grant& grant, const Inventory& inventory, const StepRequest& request,
               const Allowance& allowance, const Job& job);

// Gives the limit and the need, when the node has a verbs device and the limit is too low.
std::optional<std::string> locked_memory_shortage(const Inventory& inventory,
                                                  const StepRequest& request);

}  // namespace berth
