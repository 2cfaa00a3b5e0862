// The planner: a pure function from a node, its ledger and a request to a grant or a refusal.
#pragma once

#include <string>
#include <vector>

#include "reservation/planner/grant.hpp"
#include "reservation/planner/quota.hpp"
#include "reservation/planner/request.hpp"

namespace berth {

enum class Limit { none, quota, contexts, qps, locked_memory, cores };
const char* name_of(Limit limit);

struct Refusal {
    bool busy = false;  // It will fit once others have ended. Otherwise it never can.
    Limit limit = Limit::none;
    std::string reason;                // A sentence that starts with the node's name.
    std::vector<std::string> options;  // Each makes the step fit on this node.
    std::string for_admin;             // A sentence, or empty.
    int max_ranks = 0;
    Resources wants;  // If it is busy, the least that it could start on.
};

struct Plan {
    JobEntry promise;       // To be stored whether or not the step fits, if the job has one.
    int quota = 0;          // The contexts of that promise, or else of the job's share.
    Amounts verbs_objects;  // The job's share of those.
    tl::expected<Grant, Refusal> outcome;
};

Plan plan_step(const Situation& situation, const StepRequest& request);

// Plans as plan_step() does, with two last resorts. A launch that may stay on its node gets seats
// with nothing on them. Any other shares beyond max_share if it could never fit otherwise, or if it
// cannot wait.
Plan plan_claim(const Situation& at, StepRequest request, bool may_stay, bool may_wait);

// Whether each rank could have a second endpoint, as Open MPI's OFI BTL takes. It does not depend
// on what else runs, so that like nodes of a launch come to the same answer.
bool fits_twice(const Allowance& allowance, const StepRequest& request);

// What keeps the request from fitting now, or from ever fitting.
enum class When { now, ever };
Limit limit_on(const Situation& situation, const StepRequest& request, When when);

// The most ranks that could ever fit with the request's options, in a step of several nodes, and
// what stops one more. With Limit::none it is kMaxRanksPerNode.
struct RankLimit {
    int ranks = 0;
    Limit limit = Limit::none;
};
RankLimit max_ranks(const Situation& situation, const StepRequest& request);

}  // namespace berth
