// What this rank may use, and which transports it opens. These are pure decisions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reservation/environment/rank_grant.hpp"
#include "runtime/settings.hpp"
#include "transport/psm2/library.hpp"
#include "transport/verbs.hpp"

namespace berth::runtime {

// This process among the job's.
struct Identity {
    std::string job_name;
    int rank = 0;
    int size = 1;
    std::vector<int> local_ranks{0};  // Its node's, in rising order.
    std::string node;

    bool is_on_one_node() const { return local_ranks.size() == static_cast<size_t>(size); }
};

struct Devices {
    int hfis = 0;       // Those with an active port that libpsm2 can see.
    int first_hfi = 0;  // The lowest unit among them.
    std::optional<transport::VerbsDevice> verbs;
    bool any_active = false;  // Even one that this process cannot open.
};

struct RankAllowance {
    bool reserved = false;  // Whether `grant` is Slurm's, and not taken from the devices.
    RankGrant grant;
    bool has_fabric = false;  // Whether the node has a device, granted or not.
    transport::Psm2Options psm2;
};

// With no grant: one PSM2 endpoint, and a few queue pairs.
inline constexpr int kModestQps = 8;

RankAllowance decide_allowance(const std::optional<RankGrant>& grant, const Devices& devices,
                               const Identity& identity, const RuntimeSettings& settings,
                               const Environment& environment);

transport::Budget::Limits limits_of(const RankAllowance& allowance);

// What to say, once for a job, when there is no grant.
std::string describe_unreserved(const RankAllowance& allowance);

Kinds allowed_transports(const RankAllowance& allowance, const RuntimeSettings& settings);

// Those that an endpoint of a job opens. The peers' own choices then decide which are used.
Kinds choose_transports(const RankAllowance& allowance, const Identity& identity,
                        const RuntimeSettings& settings);

}  // namespace berth::runtime
