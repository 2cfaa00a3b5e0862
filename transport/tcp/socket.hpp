// Where a rank listens for TCP, and how its peers reach it. Nothing blocks.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "common/codec.hpp"
#include "common/fd.hpp"
#include "common/tcp.hpp"
#include "transport/fault.hpp"

namespace berth::transport::tcp {

struct Place {
    uint16_t family;
    uint16_t port;  // In network order.
    std::array<uint8_t, 16> host;
    BERTH_FIELDS(family, port, host)
};

struct Listener {
    Fd socket;
    Place place;
};

SocketAddress socket_address(const Place& place);

// One address of the interface, IPv4 if it has one, with port 0. With no name, the interface is the
// first that is running and is not the loopback.
FaultOr<Place> find_place(const std::string& interface);

FaultOr<Listener> listen_at(Place place);
FaultOr<Listener> listen_on(const std::string& interface);

// The connection is still being made. kPeerDead if it was refused at once.
FaultOr<Fd> connect_to(const Place& place);

}  // namespace berth::transport::tcp
