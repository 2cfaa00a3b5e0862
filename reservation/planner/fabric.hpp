// One fabric for a step: what each node offers, the best that all have, and a node's ports on it.
//
// Ports of different link layers never reach each other, whereas drivers may differ, as mlx4 and
// mlx5 do. InfiniBand and Omni-Path subnets with different prefixes are different fabrics. IP
// networks may be routed, so they only ever settle a choice, and never rule Ethernet out.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "reservation/inventory/inventory.hpp"
#include "reservation/planner/policy.hpp"

namespace berth {

// A live port that the policy lets jobs use.
struct Offer {
    Fabric fabric;
    int gbps = 0;

    auto operator<=>(const Offer&) const = default;  // NOLINT(modernize-use-nullptr)
    BERTH_FIELDS(fabric, gbps)
};
using Offers = std::vector<Offer>;

// Far above any machine, and a bound on the work that a ballot can cause.
inline constexpr size_t kMaxOffers = 256;

// Nothing if the inventory does not describe its ports, as those of the first release do not.
std::optional<Offers> offers_of(const Inventory& inventory, const Policy& policy);

struct SharedFabric {
    std::string link_layer;
    std::vector<std::string> subnets;  // Empty: any.
    int gbps = 0;                      // On the slowest node. 0: not known.
    bool outclassed = false;  // A library that can use several fabrics gains nothing by it.

    bool holds(const Fabric& fabric) const;

    bool operator==(const SharedFabric&) const = default;
    BERTH_FIELDS(link_layer, subnets, gbps, outclassed)
};

struct FabricChoice {
    std::vector<SharedFabric> shared;  // All that every node has. The first is the step's.
    bool nodes_differ = false;  // Some node would have chosen other ports, had it been alone.
    bool strands_hfis = false;  // Some nodes have Omni-Path, and cannot reach all on it.

    const SharedFabric* omni_path() const;
    // Some nodes have a fabric, but none is on all.
    bool falls_back_to_tcp() const { return nodes_differ && shared.empty(); }

    bool operator==(const FabricChoice&) const = default;
    BERTH_FIELDS(shared, nodes_differ, strands_hfis)
};

struct NodeOffers {
    std::string node;
    Offers offers;
};

FabricChoice choose_fabric(const std::vector<NodeOffers>& nodes);

// What a node takes until it hears of the others.
std::optional<FabricChoice> own_fabric(const Inventory& inventory, const Policy& policy);

// A sentence that names the nodes that differ. It is empty unless there is no common fabric, or
// that is slower than some nodes' own.
std::string fabric_line(const std::vector<NodeOffers>& nodes, const FabricChoice& choice);

struct DevicePort {
    const Device* device = nullptr;
    const Port* port = nullptr;

    bool operator==(const DevicePort&) const = default;
};

// The node's best ports on `fabric`, among those that the policy lets jobs use for verbs.
std::vector<DevicePort> ports_on(const SharedFabric& fabric, const Inventory& inventory,
                                 const Policy& policy);

// Those, for the step's fabric and for every other shared one that is about as good.
std::vector<DevicePort> ports_on(const FabricChoice& choice, const Inventory& inventory,
                                 const Policy& policy);

bool has_port_on(const SharedFabric& fabric, const Device& device);

}  // namespace berth
