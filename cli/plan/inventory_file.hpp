// Nodes' inventories as JSON, a line each. `berth inventory` writes a node's own, and `berth plan`
// reads many, so that it can plan for a node exactly from anywhere.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "cli/plan/node_names.hpp"
#include "reservation/inventory/inventory.hpp"

namespace berth::cli {

inline constexpr int kInventoryVersion = 1;

// `berth plan` looks for this file beside slurm.conf.
inline constexpr const char* kInventoryFileName = "berth-nodes.json";

std::string inventory_line(const Inventory& inventory,
                           const std::vector<std::string>& addresses = {});

// By node. Nodes that are alike share one inventory, which has no name.
using Inventories = std::map<std::string, std::shared_ptr<const Inventory>>;

struct RecordedNodes {
    Inventories inventories;
    NodeAddresses addresses;
};

// A label before a line, as pdsh and clush print, is ignored. A node's last line counts.
Result<RecordedNodes> read_inventories(const std::string& path);

}  // namespace berth::cli
