// The variables of a step that is not declared. It holds nothing and is never refused. They are
// sized to its share, and hold whatever opens PSM2 without claiming, such as a container.
#pragma once

#include "reservation/planner/planner.hpp"

namespace berth {

struct LauncherCap {
    bool node_has_hfi = false;
    int quota = 0;
    int each_hfi = 0;         // PSM2's cap. 0: no context may be opened.
    std::optional<int> unit;  // Set when only one of several HFIs is to be used.
    int hfis = 0;
    int endpoints = 1;
    int ranks = 0;            // How many the step is likely to have or to start here.
    bool fits_twice = false;  // Each rank could have a second endpoint.
    bool oversubscribed = false;
    bool several_nodes = false;
    bool wants_none = false;  // The user asked for no contexts.
    std::optional<int> qps_each;
    int world = 0;
    std::optional<int> largest_mesh;  // The most ranks, spread evenly, that can all be connected.

    // If that many ranks open PSM2:
    int sharers = 0;       // the ranks on a context,
    std::string shortage;  // or why they cannot fit.

    int contexts() const { return each_hfi * hfis; }
};

// `allowance` is that of an empty node, but for the job's promise.
LauncherCap plan_launcher(const Situation& situation, const Allowance& allowance,
                          const StepRequest& request);

}  // namespace berth
