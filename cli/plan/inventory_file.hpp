// Nodes' inventories as JSON, a line each. `berth inventory` writes a node's own, and `berth plan`
// and `berth doctor` read many, so that they know each node exactly from anywhere.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "cli/plan/node_names.hpp"
#include "reservation/inventory/interfaces.hpp"
#include "reservation/inventory/inventory.hpp"

namespace berth::cli {

inline constexpr int kInventoryVersion = 1;

// The commands look for this file beside slurm.conf.
inline constexpr const char* kInventoryFileName = "berth-nodes.json";

std::string inventory_line(const Inventory& inventory,
                           const std::vector<std::string>& addresses = {},
                           const std::vector<Interface>& interfaces = {});

// By node. Nodes that are alike share one inventory, which has no name.
using Inventories = std::map<std::string, std::shared_ptr<const Inventory>>;

struct RecordedNodes {
    Inventories inventories;
    NodeAddresses addresses;
    std::map<std::string, std::vector<Interface>> interfaces;  // With names and addresses alone.
};

// `given`, or else the site's file if there is one, or else empty.
std::string find_inventory_file(const std::string& given,
                                const std::optional<std::string>& slurm_conf);

// A label before a line, as pdsh and clush print, is ignored. A node's last line counts. The lines
// may also be indented over many, or be in an array, as jq leaves them. A node may have
// kMaxLineBytes without that indentation. A file with no node is an error.
Result<RecordedNodes> read_inventories(const std::string& path);

}  // namespace berth::cli
