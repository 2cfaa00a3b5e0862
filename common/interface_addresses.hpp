// The IPv4 and IPv6 addresses of this machine's network interfaces.
#pragma once

#include <net/if.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/result.hpp"
#include "common/tcp.hpp"

namespace berth {

struct InterfaceAddress {
    std::string label;   // The interface's name. That of an alias is such as "eth0:1".
    unsigned flags = 0;  // IFF_UP and the like.
    SocketAddress address{};
    SocketAddress netmask{};

    int family() const { return address.any.sa_family; }
    bool is_loopback() const { return (flags & IFF_LOOPBACK) != 0; }
    // Of IPv6, where such an address means nothing without its interface.
    bool is_link_local() const {
        return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);
    }
};

// In the kernel's order.
Result<std::vector<InterfaceAddress>> interface_addresses();

// The 4 or 16 bytes that name the host.
std::span<const uint8_t> host_bytes(const SocketAddress& address);
std::string host_text(int family, const void* bytes);
std::string host_text(const SocketAddress& address);

}  // namespace berth
