// Whose the contexts are that the driver shows open. The driver gives only a count, and a program
// that goes round the hook opens contexts without a word to Berth.
#pragma once

#include <set>

#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth {

// A descriptor on an HFI.
struct HfiUser {
    uid_t uid = 0;
    int unit = 0;
    std::set<pid_t> lineage;  // Its process, that one's ancestors, and their process groups.

    bool descends_from(const std::vector<Process>& processes) const;
};

struct Occupancy {
    Amounts outside;                         // Open under no promise, grant or claim.
    std::map<uint32_t, Amounts> in_promise;  // By job: open under its promise alone.
};

// The users whose processes must be looked at to tell that. None, if the ledger accounts for all
// that is open, or holds nothing that could have been opened without a word.
std::set<uid_t> users_in_doubt(const std::vector<Device>& devices, const Holdings& holdings);

// `users` are those of users_in_doubt().
Occupancy occupancy_of(const std::vector<Device>& devices, const Holdings& holdings,
                       const std::vector<HfiUser>& users);

}  // namespace berth
