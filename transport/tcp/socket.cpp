#include "transport/tcp/socket.hpp"

#include <algorithm>
#include <cstring>

#include "common/interface_addresses.hpp"
#include "common/text.hpp"

namespace berth::transport::tcp {
namespace {

// The kernel answers these for a rank that is computing, so silence means that its node is gone.
constexpr std::chrono::seconds kKeepAliveInterval{10};

}  // namespace

SocketAddress socket_address(const Place& place) {
    SocketAddress address{};
    if (place.family == AF_INET) {
        address.v4 = {AF_INET, place.port};
        std::memcpy(&address.v4.sin_addr, place.host.data(), sizeof address.v4.sin_addr);
    } else {
        address.v6 = {AF_INET6, place.port};
        std::memcpy(&address.v6.sin6_addr, place.host.data(), sizeof address.v6.sin6_addr);
    }
    return address;
}

FaultOr<Place> find_place(const std::string& interface) {
    const auto addresses = interface_addresses();
    if (!addresses) return system_fault(addresses.error());
    for (const uint16_t family : {AF_INET, AF_INET6}) {
        for (const InterfaceAddress& each : *addresses) {
            const bool wanted = interface.empty()
                                    ? !each.is_loopback() && (each.flags & IFF_RUNNING) != 0
                                    : interface == each.label;
            if (!wanted || each.family() != family || each.is_link_local()) continue;
            Place place{family, 0, {}};
            std::ranges::copy(host_bytes(each.address), place.host.begin());
            return place;
        }
    }
    if (interface.empty())
        return fault(Code::kUnavailable, "no network interface has an address for TCP");
    return fault(Code::kInvalid, "BERTH_TCP_INTERFACE={} names no interface with an address",
                 printable(interface));
}

FaultOr<Listener> listen_at(Place place) {
    constexpr const char* kCannot = "cannot listen for TCP connections";
    auto socket = tcp_listen(socket_address(place));
    if (!socket) return system_fault(fail_because(socket.error(), kCannot).value());
    const auto bound = bound_address(socket->get());
    if (!bound) return fault_errno(kCannot);
    place.port = place.family == AF_INET ? bound->v4.sin_port : bound->v6.sin6_port;
    return Listener{std::move(*socket), place};
}

FaultOr<Listener> listen_on(const std::string& interface) {
    return find_place(interface).and_then(listen_at);
}

FaultOr<Fd> connect_to(const Place& place) {
    Fd socket = tcp_socket(place.family);
    if (!socket) return fault_errno("cannot open a TCP socket");
    tune_socket(socket.get(), kKeepAliveInterval);
    const auto begun = tcp_connect(socket.get(), socket_address(place));
    if (begun) return socket;
    if (begun.error().code == EADDRNOTAVAIL)
        return fault(Code::kExhausted, "no local TCP port is free");
    return fault(Code::kPeerDead, "TCP cannot connect to it: {}", begun.error().message);
}

}  // namespace berth::transport::tcp
