// What a step or a launch gets on one node.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "reservation/environment/rank_grant.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth {

// Where libpsm2 puts a rank: on context `index` % `contexts` of those that the step has on the
// rank's HFI.
struct Seat {
    int index = 0;           // Among the step's ranks on that HFI.
    int ranks = 0;           // How many those are.
    int contexts = 0;        // 0: the rank may open none.
    std::vector<int> units;  // Its HFIs, one for each rail.
    int port = 0;            // Where the driver keeps contexts for each port.
    bool by_socket = false;  // The rails are those of a socket, as the user asked.

    bool operator==(const Seat&) const = default;
};

struct Grant {
    std::string node;
    uint32_t job = 0;
    uint32_t step = 0;
    uid_t uid = 0;
    int world = 0;
    Resources resources;
    std::vector<RankGrant> ranks;  // In local order.
    std::vector<Seat> seats;       // Likewise.
    bool node_has_hfi = false;
    // No context is reserved, as the step may well open none. The seats size its variables, and it
    // claims if it does.
    bool deferred = false;
    bool several_nodes = false;
    bool fits_twice = false;  // Each rank could have a second endpoint.
    bool binds = false;       // Whether Berth sets the masks in `ranks`.
    // What the user should hear, without this node's name, so that srun can say each thing once.
    std::vector<std::string> notes;

    // The most ranks on one context; 0 with no contexts.
    int sharers() const;
    // The CPUs that other steps should avoid.
    std::vector<int> cpus() const;
    // One line, for --berth=verbose and the log.
    std::string summary() const;

    bool operator==(const Grant&) const = default;
};

// Everyone can read the file, so it leaves out the job key.
inline constexpr int kGrantVersion = 1;
std::string to_json(const Grant& grant);

}  // namespace berth
