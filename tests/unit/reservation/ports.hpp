// Made-up fabric devices.
#pragma once

#include "reservation/planner/fabric.hpp"

namespace berth {

inline constexpr const char* kDefaultPrefix = "fe80:0000:0000:0000";
inline constexpr const char* kOtherPrefix = "fec0:0000:0000:0001";

inline Device card(std::string name, const char* link_layer, int gbps, std::string subnet,
                   std::string netdev = "") {
    const Fabric fabric{name.substr(0, 4), link_layer, std::move(subnet)};
    const int contexts = fabric.link_layer == kOmniPath ? 16 : 0;
    return {.name = name,
            .hfi = contexts > 0,
            .unit = name.back() - '0',
            .contexts = contexts,
            .free = contexts,
            .qps = 1000,
            .ports = {{.fabric = fabric, .gbps = gbps, .netdev = std::move(netdev)}}};
}

inline Device ib_card(std::string name, int gbps = 100, const char* prefix = kDefaultPrefix) {
    return card(std::move(name), kInfiniBand, gbps, prefix);
}

inline Device hfi_card(std::string name = "hfi1_0", const char* prefix = kDefaultPrefix) {
    return card(std::move(name), kOmniPath, 100, prefix);
}

inline Device roce_card(std::string name, int gbps, const char* network) {
    return card(std::move(name), kEthernet, gbps, network);
}

inline Device unplugged(Device device) {
    device.active = device.ports[0].active = false;
    return device;
}

// Of nodes n0, n1 and so on.
inline std::vector<NodeOffers> offers_from(const std::vector<std::vector<Device>>& nodes) {
    std::vector<NodeOffers> offers;
    offers.reserve(nodes.size());
    for (const std::vector<Device>& devices : nodes) {
        offers.push_back(
            {fmt::format("n{}", offers.size()), offers_of({.devices = devices}, {}).value()});
    }
    return offers;
}

}  // namespace berth
