// What `berth doctor` makes of many nodes' inventories. Pure functions.
#pragma once

#include "cli/doctor/finding.hpp"
#include "cli/plan/inventory_file.hpp"

namespace berth::cli {

// A site may have nodes of several makes, which differ on purpose. So many with the same cores and
// GPUs are compared among themselves, and any fewer are compared with the commonest make.
inline constexpr size_t kNodesOfOwnMake = 4;

// Names the nodes that have less than most others have, or something else.
Findings compare_nodes(const Inventories& nodes);

// Names the interfaces that have one address on several nodes.
Findings check_addresses(const RecordedNodes& nodes);

// What can be said of that from one node alone.
Findings check_own_interfaces(const std::vector<Interface>& interfaces);

}  // namespace berth::cli
