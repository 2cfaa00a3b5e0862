// What the machine that the command runs on has.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "reservation/node_facts.hpp"
#include "reservation/policy.hpp"

namespace berth::cli {

// The host's name up to its first dot, which is how slurmd finds its own node.
std::string short_host_name();

// Slurm's name for this node inside a task or a health check, and else the host's.
std::string node_name(const Environment& environment);

// What the plugin has stored about this node, if that still holds.
std::optional<NodeFacts> stored_facts(const Policy& policy, const std::vector<Device>& devices);

// The stored facts, or else fresh ones, in which Slurm's count of cores is missing.
Result<NodeFacts> node_facts(const Policy& policy, const std::vector<Device>& devices);

// A process that has an HFI open and no grant.
struct Opener {
    pid_t pid = 0;
    uid_t uid = 0;
    std::string command;
    std::optional<uint32_t> job;  // As its environment says.
};

// Root sees them all, and a user their own.
std::vector<Opener> openers_without_grant();

}  // namespace berth::cli
