// A job's quota on a node. It rests only on what the user cannot forge.
#pragma once

#include <optional>
#include <string>

#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"
#include "reservation/planner/policy.hpp"

namespace berth {

struct Job {
    uint32_t id = 0;
    uid_t uid = 0;
    int cores = 0;  // On this node.
    bool several_nodes = false;
    int gres = 0;      // Its count of the policy's GRES on this node.
    Amounts launched;  // At most this many contexts are open in its launchers.
};

// Contexts on each device, with a bound on their sum.
struct Supply {
    Amounts contexts;
    int most = 0;
};

struct Allowance {
    JobEntry entry;      // What the ledger should hold for the job from now on.
    int target = 0;      // Contexts that the quota grows to once other jobs leave room.
    int ceiling = 0;     // The most that the policy lets the job have.
    std::string reason;  // What sets the ceiling, as a phrase.

    Supply now;         // What a new step can have out of the quota.
    Supply borrowable;  // The same, with idle contexts where the policy lends them.
    Supply ever;        // What a step could have if nothing else ran.
    Amounts qps_now;
    Amounts qps_ever;
};

// What the policy lets jobs have of a device. Nothing, unless it has an active port.
int usable_contexts(const Device& device, const Policy& policy);
int usable_qps(const Device& device, const Policy& policy);

// A quota grows towards its target and never shrinks, because a launcher may be using all of it.
// `asked` is --hfi-quota.
Allowance allow(const Inventory& inventory, const Policy& policy, const Holdings& holdings,
                const Job& job, std::optional<int> asked);

}  // namespace berth
