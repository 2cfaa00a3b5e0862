#include "reservation/inventory/interfaces.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include "common/file.hpp"
#include "common/interface_addresses.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

// Where sysfs is not that of the node's network, the name is all that tells.
constexpr std::array kHostOnlyNames{"docker", "virbr", "podman", "cni", "lxcbr", "lxdbr"};

Interface interface_of(const InterfaceAddress& entry) {
    const auto address = host_bytes(entry.address);
    const auto mask = host_bytes(entry.netmask);
    std::array<uint8_t, sizeof(in6_addr)> network{};
    int length = 0;
    for (size_t i = 0; i < address.size(); ++i) {
        network[i] = address[i] & mask[i];
        length += std::popcount(mask[i]);
    }
    return {.name = entry.label.substr(0, entry.label.find(':')),
            .address = host_text(entry.address),
            .network = fmt::format("{}/{}", host_text(entry.family(), network.data()), length),
            .running = (entry.flags & IFF_RUNNING) != 0};
}

bool exists(const std::string& path) {
    return ::access(path.c_str(), F_OK) == 0;
}

// A way out is a card, or something stacked on one, such as a bond or a VLAN.
bool is_closed_bridge(const std::string& folder, const std::string& name) {
    const auto members = list_folder(folder + name + "/brif").value_or(std::vector<std::string>{});
    return std::none_of(members.begin(), members.end(), [&](const std::string& member) {
        const auto entries = list_folder(folder + member).value_or(std::vector<std::string>{});
        return std::any_of(entries.begin(), entries.end(), [](const std::string& entry) {
            return entry == "device" || entry.starts_with("lower_");
        });
    });
}

}  // namespace

bool Interface::reaches(const std::string& host) const {
    const int family = address.find(':') == std::string::npos ? AF_INET : AF_INET6;
    std::array<uint8_t, sizeof(in6_addr)> ours{};
    std::array<uint8_t, sizeof(in6_addr)> theirs{};
    const auto length = parse_number<size_t>(network.substr(network.find('/') + 1));
    if (!length || *length > 8 * ours.size() ||
        ::inet_pton(family, address.c_str(), ours.data()) != 1 ||
        ::inet_pton(family, host.c_str(), theirs.data()) != 1) {
        return false;
    }
    for (size_t bit = 0; bit < *length; ++bit) {
        if (((ours[bit / 8] ^ theirs[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
    }
    return true;
}

std::vector<Interface> read_interfaces() {
    const auto addresses = interface_addresses().value_or(std::vector<InterfaceAddress>{});
    std::vector<Interface> interfaces;
    for (const int family : {AF_INET, AF_INET6}) {
        for (const InterfaceAddress& entry : addresses) {
            if (entry.family() != family || (entry.flags & IFF_UP) == 0 || entry.is_loopback() ||
                entry.is_link_local()) {
                continue;
            }
            Interface found = interface_of(entry);
            if (std::ranges::count(interfaces, found.name, &Interface::name) == 0)
                interfaces.push_back(std::move(found));
        }
    }
    return interfaces;
}

std::vector<Interface> describe_interfaces(std::vector<Interface> interfaces,
                                           const std::string& sysfs) {
    const std::string folder = sysfs + "/class/net/";
    for (Interface& interface : interfaces) {
        interface.bridge = exists(folder + interface.name + "/bridge");
        interface.host_only =
            std::any_of(kHostOnlyNames.begin(), kHostOnlyNames.end(),
                        [&](const char* name) { return interface.name.starts_with(name); }) ||
            interface.address.starts_with("169.254.") ||
            (interface.bridge && is_closed_bridge(folder, interface.name));
    }
    // A card may ask its firmware for the speed, which matters only where there is a choice to
    // make.
    if (std::none_of(interfaces.begin(), interfaces.end(),
                     [](const Interface& interface) { return interface.host_only; })) {
        return interfaces;
    }
    for (Interface& interface : interfaces) {
        const std::string speed = read_file(folder + interface.name + "/speed", 64).value_or("");
        interface.mbps = std::max(0, parse_number<int>(trim(speed)).value_or(0));
    }
    return interfaces;
}

}  // namespace berth
