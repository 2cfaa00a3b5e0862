// One rank's part of a grant. It travels in the task's environment, which is all that a container
// needs, and the PMI server publishes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "common/result.hpp"

namespace berth {

struct RankGrant {
    int rank = 0;
    std::vector<int> cpus;           // OS processor numbers that the rank runs on.
    std::vector<int> progress_cpus;  // The step's CPUs that no rank is bound to.
    bool oversubscribed = false;     // Ranks share CPUs, so they should yield when idle.

    std::vector<int> hfi_units;  // One for each rail. Empty: the rank may open no context.
    int endpoints = 0;           // PSM2 endpoints that it may open. Each spans all its rails.
    int sharers = 0;             // Ranks on its context, itself included. 1 is a private context.

    std::string verbs_device;  // Empty when the node has none.
    // With --verbs-rails, all of its devices, nearest first. The first is verbs_device.
    std::vector<std::string> verbs_rails;
    int qps = 0;            // Queue pairs that it may create on each.
    int verbs_objects = 0;  // Its part of the rdma cgroup's limit on each. 0: there is no limit.

    int step_contexts = 0;  // The whole step's, on this node.
    int step_qps = 0;
    std::string job_key;  // 32 hexadecimal digits, the same on all of the step's nodes.

    // Its rails, or else its one device, or none.
    std::vector<std::string> verbs_devices() const;

    bool operator==(const RankGrant&) const = default;
};

// The BERTH_* variables that carry it.
Environment to_environment(const RankGrant& grant);

// Nothing when the environment carries no grant; an error when a variable is damaged.
Result<std::optional<RankGrant>> rank_grant_from(const Environment& environment);

}  // namespace berth
