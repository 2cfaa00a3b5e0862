// What a job may have on a node. Its quota sizes its launches: that is its promise if it has one,
// and otherwise its share, which holds nothing. Both rest only on what the user cannot forge.
#pragma once

#include <functional>

#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"
#include "reservation/planner/occupancy.hpp"
#include "reservation/planner/policy.hpp"
#include "reservation/planner/request.hpp"

namespace berth {

struct Job {
    uint32_t id = 0;
    uid_t uid = 0;
    int cores = 0;  // On this node.
    bool several_nodes = false;
    int gres = 0;  // Its count of the policy's GRES on this node.
};

// All that is known about a node when a step of `job` asks.
struct Situation {
    const Inventory& inventory;
    const Policy& policy;
    const Holdings& holdings;
    Job job;
    Occupancy occupancy;
    std::function<bool(uint32_t job)> is_suspended;  // It may be empty.

    Situation with(const Holdings& others) const {
        return {inventory, policy, others, job, occupancy, is_suspended};
    }
};

// Contexts on each device, with a bound on their sum.
struct Supply {
    Amounts contexts;
    int most = 0;
};

struct Allowance {
    JobEntry entry;  // Its quota is the job's promise from now on, and empty without one.
    int quota = 0;
    int ceiling = 0;        // The most contexts that the job's launches may have together.
    std::string reason;     // What sets the ceiling, as a phrase.
    int most_promised = 0;  // The highest --hfi-quota that the policy allows.
    std::string promise_reason;

    Supply share;  // What is left of the quota, as far as it can be had now.
    Supply now;    // That, and what the policy lends of what is neither open nor promised.
    Supply ever;   // What a launch could have if nothing else ran.

    Resources verbs_share;  // The job's share of queue pairs and verbs objects.
    Amounts qps_now;
    Amounts qps_ever;
};

// What the policy lets jobs have of a device. Nothing, unless it has an active port.
int usable_contexts(const Device& device, const Policy& policy);
int usable_qps(const Device& device, const Policy& policy);
int usable_contexts(const Inventory& inventory, const Policy& policy);
Resources usable_resources(const Inventory& inventory, const Policy& policy);

// Whether other jobs hold so many contexts that this one cannot have all its share, or its GRES.
bool is_crowded(const Situation& at);

// A promise grows towards what was asked as room appears, and never shrinks.
Allowance allow(const Situation& at, const StepRequest& request);

// The part of `amount` that goes with the request's part of the job.
int part_of(int amount, const StepRequest& request, const Job& job);

}  // namespace berth
