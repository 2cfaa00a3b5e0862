// What the machine that the command runs on has.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/site/site.hpp"
#include "reservation/inventory/node_facts.hpp"
#include "reservation/ledger/holdings.hpp"
#include "reservation/planner/policy.hpp"

namespace berth::cli {

// What the plugin has stored about this node, if that still holds.
std::optional<NodeFacts> stored_facts(const Policy& policy, const std::vector<Device>& devices);

// The cores that Slurm hands to jobs here, if the plugin or slurm.conf has said.
std::optional<int> schedulable_cores(const Site& site, const std::optional<NodeFacts>& stored);

// What the plugin plans with, from the stored facts or else from fresh ones.
Result<Inventory> read_inventory(const Site& site);

// The processes in /proc, or the descriptors of one. It may end while they are listed.
std::vector<int> numbered_entries(const std::string& folder);

// A process that has an HFI open, and no grant or claim.
struct Opener {
    pid_t pid = 0;
    uid_t uid = 0;
    std::string command;
    std::optional<uint32_t> job;
};

// Root sees them all, and a user their own.
std::vector<Opener> outside_openers(const Holdings& holdings);

}  // namespace berth::cli
