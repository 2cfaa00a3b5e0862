#include "rendezvous/net/tcp.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sodium.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "common/text.hpp"

namespace berth {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Result<AddressList> look_up_address(const std::string& host, uint16_t port, int flags) {
    const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    const int code = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
    if (code != 0) return fail("cannot resolve '{}': {}", printable(host), gai_strerror(code));
    return AddressList(found, freeaddrinfo);
}

SocketAddress address_in(const addrinfo& entry) {
    SocketAddress address{};
    std::memcpy(&address, entry.ai_addr, std::min<size_t>(entry.ai_addrlen, sizeof address));
    return address;
}

HostPort host_port_of(const SocketAddress& address) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(&address.any, sizeof address, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    std::string_view text = host.data();
    constexpr std::string_view kMappedIpv4 = "::ffff:";
    if (text.starts_with(kMappedIpv4)) text.remove_prefix(kMappedIpv4.size());
    return {std::string(text), parse_number<uint16_t>(port.data()).value_or(0)};
}

Result<Fd> listen_on_port(const std::string& address, uint16_t port) {
    const auto found = look_up_address(address, port, AI_NUMERICHOST);
    if (!found) return pass_on(found);
    auto socket = tcp_listen(address_in(**found));
    if (!socket) return fail_because(socket.error(), "cannot listen on {} port {}", address, port);
    return socket;
}

}  // namespace

Result<std::vector<std::string>> resolve_host(const std::string& host) {
    const auto found = look_up_address(host, 0, 0);
    if (!found) return pass_on(found);
    std::vector<std::string> addresses;
    for (const addrinfo* entry = found->get(); entry != nullptr; entry = entry->ai_next) {
        addresses.push_back(host_port_of(address_in(*entry)).address);
    }
    return addresses;
}

Result<Fd> start_connecting(const HostPort& peer) {
    const auto found = look_up_address(peer.address, peer.port, AI_NUMERICHOST);
    if (!found) return pass_on(found);
    Fd socket = tcp_socket((*found)->ai_family);
    if (!socket) return fail_errno("cannot connect to {} port {}", peer.address, peer.port);
    if (const auto begun = tcp_connect(socket.get(), address_in(**found)); !begun) {
        return fail_because(begun.error(), "cannot connect to {} port {}", peer.address, peer.port);
    }
    return socket;
}

Result<Fd> listen_on(const std::string& address, PortRange ports) {
    if (address.empty()) return listen_on(tcp_socket(AF_INET6) ? "::" : "0.0.0.0", ports);
    // A random start keeps the sruns of a login node from all walking the same taken ports.
    const uint32_t count = ports.last - ports.first + 1;
    const uint32_t start = randombytes_uniform(count);
    for (uint32_t i = 0; i < count; ++i) {
        auto socket = listen_on_port(address, ports.first + (start + i) % count);
        if (socket || socket.error().code != EADDRINUSE) return socket;
    }
    return fail("every port from {} to {} is in use", ports.first, ports.last);
}

void probe_when_idle(int socket, std::chrono::seconds interval, std::chrono::seconds limit) {
    constexpr int kMostProbes = 127;  // That Linux will count.
    interval = std::max(interval, limit / (kMostProbes - 2) + std::chrono::seconds(1));
    tune_socket(socket, interval);
    const int probes = static_cast<int>(limit / interval) + 2;
    ::setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
}

HostPort local_host_port(int socket) {
    const auto address = bound_address(socket);
    return address ? host_port_of(*address) : HostPort{};
}

}  // namespace berth
