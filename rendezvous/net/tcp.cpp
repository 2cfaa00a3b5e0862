#include "rendezvous/net/tcp.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <sys/socket.h>

#include <array>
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

Endpoint endpoint_of(const sockaddr* address, socklen_t size) {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    std::string_view text = host.data();
    constexpr std::string_view kMappedIpv4 = "::ffff:";
    if (text.starts_with(kMappedIpv4)) text.remove_prefix(kMappedIpv4.size());
    return {std::string(text), parse_number<uint16_t>(port.data()).value_or(0)};
}

Endpoint ask_endpoint(int socket, decltype(&getsockname) ask) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    return ask(socket, address, &size) == 0 ? endpoint_of(address, size) : Endpoint{};
}

void set_socket_option(int socket, int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
}

Fd stream_socket(int family) {
    return Fd(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Result<Fd> listen_on_port(const std::string& address, uint16_t port) {
    const auto found = look_up_address(address, port, AI_NUMERICHOST);
    if (!found) return pass_on(found);
    const addrinfo& local = **found;
    Fd socket = stream_socket(local.ai_family);
    if (!socket) return fail_errno("cannot make a socket");
    // Without SO_REUSEADDR: it would take a port that an srun has bound and does not listen on yet,
    // and Slurm does not recover from that.
    if (local.ai_family == AF_INET6) set_socket_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (::bind(socket.get(), local.ai_addr, local.ai_addrlen) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
        return fail_errno("cannot listen on {} port {}", address, port);
    }
    return socket;
}

}  // namespace

Result<PortRange> parse_port_range(std::string_view text) {
    if (trim(text).empty()) return PortRange{};
    const auto ends = split(text, "-");
    const auto first = ends.size() == 2 ? parse_number<uint16_t>(trim(ends[0])) : std::nullopt;
    const auto last = ends.size() == 2 ? parse_number<uint16_t>(trim(ends[1])) : std::nullopt;
    if (!first || !last || *first > *last) {
        return fail("'{}' is not a range of ports, such as 60001-63000", printable(text));
    }
    return PortRange{*first, *last};
}

Result<std::vector<std::string>> resolve_host(const std::string& host) {
    const auto found = look_up_address(host, 0, 0);
    if (!found) return pass_on(found);
    std::vector<std::string> addresses;
    for (const addrinfo* entry = found->get(); entry != nullptr; entry = entry->ai_next) {
        addresses.push_back(endpoint_of(entry->ai_addr, entry->ai_addrlen).address);
    }
    return addresses;
}

Result<Fd> start_connecting(const Endpoint& peer) {
    const auto found = look_up_address(peer.address, peer.port, AI_NUMERICHOST);
    if (!found) return pass_on(found);
    Fd socket = stream_socket((*found)->ai_family);
    if (!socket || (::connect(socket.get(), (*found)->ai_addr, (*found)->ai_addrlen) != 0 &&
                    errno != EINPROGRESS)) {
        return fail_errno("cannot connect to {} port {}", peer.address, peer.port);
    }
    return socket;
}

Result<Fd> listen_on(const std::string& address, PortRange ports) {
    if (address.empty()) return listen_on(stream_socket(AF_INET6) ? "::" : "0.0.0.0", ports);
    // A random start keeps the sruns of a login node from all walking the same taken ports.
    const uint32_t count = ports.last - ports.first + 1;
    const uint32_t start = randombytes_uniform(count);
    for (uint32_t i = 0; i < count; ++i) {
        auto socket = listen_on_port(address, ports.first + (start + i) % count);
        if (socket || socket.error().code != EADDRINUSE) return socket;
    }
    return fail("every port from {} to {} is in use", ports.first, ports.last);
}

Endpoint local_endpoint(int socket) {
    return ask_endpoint(socket, getsockname);
}

Endpoint peer_endpoint(int socket) {
    return ask_endpoint(socket, getpeername);
}

void tune_socket(int socket, std::chrono::seconds probe_interval) {
    const auto seconds = static_cast<int>(probe_interval.count());
    set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
    set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
}

std::chrono::milliseconds unanswered_for(int socket) {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    // One probe or retransmission may simply be on its way.
    const bool owed = info.tcpi_probes > 1 || info.tcpi_retransmits > 1;
    return std::chrono::milliseconds(owed ? info.tcpi_last_ack_recv : 0);
}

}  // namespace berth
