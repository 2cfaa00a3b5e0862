#include "reservation/inventory/interfaces.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <span>

#include "common/file.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

// Where sysfs is not that of the node's network, the name is all that tells.
constexpr std::array kHostOnlyNames{"docker", "virbr", "podman", "cni", "lxcbr", "lxdbr"};

std::span<const uint8_t> bytes_of(const sockaddr* address, int family) {
    if (family == AF_INET6)
        return reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr;
    const in_addr& host = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
    return {reinterpret_cast<const uint8_t*>(&host), sizeof host};
}

std::string address_text(const uint8_t* bytes, int family) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    ::inet_ntop(family, bytes, text.data(), text.size());
    return text.data();
}

Interface interface_of(const ifaddrs& entry, int family) {
    const auto address = bytes_of(entry.ifa_addr, family);
    const auto mask = bytes_of(entry.ifa_netmask, family);
    std::array<uint8_t, sizeof(in6_addr)> network{};
    int length = 0;
    for (size_t i = 0; i < address.size(); ++i) {
        network[i] = address[i] & mask[i];
        length += std::popcount(mask[i]);
    }
    const std::string_view label = entry.ifa_name;  // That of an alias is such as "eth0:1".
    return {.name = std::string(label.substr(0, label.find(':'))),
            .address = address_text(address.data(), family),
            .network = fmt::format("{}/{}", address_text(network.data(), family), length),
            .running = (entry.ifa_flags & IFF_RUNNING) != 0};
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
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) return {};
    const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
    std::vector<Interface> interfaces;
    for (const int family : {AF_INET, AF_INET6}) {
        for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
            if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr ||
                entry->ifa_addr->sa_family != family ||
                (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) {
                continue;
            }
            Interface found = interface_of(*entry, family);
            const auto is_same = [&](const Interface& other) { return other.name == found.name; };
            if (!found.address.starts_with("fe80:") &&
                std::none_of(interfaces.begin(), interfaces.end(), is_same)) {
                interfaces.push_back(std::move(found));
            }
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
