#include "common/interface_addresses.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <array>
#include <cstring>
#include <memory>

namespace berth {

Result<std::vector<InterfaceAddress>> interface_addresses() {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) return fail_errno("cannot list the network interfaces");
    const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
    std::vector<InterfaceAddress> found;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
        const int family = entry->ifa_addr->sa_family;
        if (family != AF_INET && family != AF_INET6) continue;
        const size_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        InterfaceAddress each{entry->ifa_name, entry->ifa_flags};
        std::memcpy(&each.address, entry->ifa_addr, size);
        std::memcpy(&each.netmask, entry->ifa_netmask, size);
        found.push_back(std::move(each));
    }
    return found;
}

std::span<const uint8_t> host_bytes(const SocketAddress& address) {
    if (address.any.sa_family == AF_INET6) return address.v6.sin6_addr.s6_addr;
    return {reinterpret_cast<const uint8_t*>(&address.v4.sin_addr), sizeof(in_addr)};
}

std::string host_text(int family, const void* bytes) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    ::inet_ntop(family, bytes, text.data(), text.size());
    return text.data();
}

std::string host_text(const SocketAddress& address) {
    return host_text(address.any.sa_family, host_bytes(address).data());
}

}  // namespace berth
