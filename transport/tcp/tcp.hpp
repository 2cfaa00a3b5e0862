// Plain TCP, for nodes that have no fabric device.
//
// A rank connects to a peer when it first has something for it, and only writes to that connection,
// so two ranks that connect at once have nothing to settle. A connection must open with the token
// in the listener's address, which only the job's ranks know, or with a greeting. Nothing is
// encrypted.
#pragma once

#include <memory>
#include <string>

#include "transport/tcp/socket.hpp"
#include "transport/transport.hpp"

namespace berth::transport {

namespace tcp {

struct Address {
    std::array<uint64_t, 2> token;
    Place place;
    uint32_t unused = 0;  // Part of the released format.
    BERTH_FIELDS(token, place, unused)
};

}  // namespace tcp

FaultOr<std::unique_ptr<Transport>> open_tcp(const Wiring& wiring, tcp::Listener listener);

}  // namespace berth::transport
