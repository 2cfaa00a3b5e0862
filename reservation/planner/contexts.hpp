// How many HFI contexts a step takes, and which ranks share each.
#pragma once

#include <optional>
#include <vector>

#include "reservation/environment/opx_settings.hpp"
#include "reservation/environment/psm2_settings.hpp"
#include "reservation/planner/cores.hpp"
#include "reservation/planner/grant.hpp"
#include "reservation/planner/quota.hpp"

namespace berth {

struct ContextNeed {
    int ranks = 0;
    int endpoints = 1;
    int rails = 1;
    int max_share = 1;
    std::optional<int> exactly;   // --hfi-contexts
    std::optional<int> unit;      // The user's HFI_UNIT or FI_OPX_HFI_SELECT.
    std::optional<int> each_hfi;  // The user's PSM2_MAX_CONTEXTS_PER_JOB.
    bool by_socket = false;       // A rank's rails are its socket's HFIs, and `rails` is the most.
    std::optional<OpxSettings> opx;  // The user's, if it is OPX that will open the contexts.

    // The fewest contexts that hold the ranks, on all rails together.
    int fewest() const;
    bool operator==(const ContextNeed&) const = default;
};

// From the options, and for the library that the request names.
ContextNeed context_need(const StepRequest& request, const Policy& policy);

// `need`, changed as the user's variables for that library ask. `usable` has the HFIs that count.
ContextNeed with_user_settings(ContextNeed need, const Psm2Settings& user,
                               const Inventory& inventory, const Supply& usable);

// The most contexts of `supply` that a step of this shape can use.
int context_capacity(const Inventory& inventory, const ContextNeed& need, const Supply& supply);
bool contexts_fit(const Inventory& inventory, const ContextNeed& need, const Supply& supply);

// Adds contexts, seats and notes to `grant`, whose ranks have their CPUs. The need must fit. The
// step takes up to `fair_share` contexts, and more only when it has to.
void grant_contexts(Grant& grant, const Inventory& inventory, const StepRequest& request,
                    const ContextNeed& need, const Supply& supply, int fair_share);

}  // namespace berth
