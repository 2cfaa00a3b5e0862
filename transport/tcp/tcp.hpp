// Plain TCP, for nodes that have no fabric device.
//
// A rank connects to a peer when it first has something for it, and only writes to that connection,
// so two ranks that connect at once have nothing to settle. A connection must open with the token
// in the listener's address, which only the job's ranks know. Nothing is encrypted.
#pragma once

#include <memory>
#include <string>

#include "transport/transport.hpp"

namespace berth::transport {

struct TcpOptions {
    std::string interface;  // Empty: the first that is running and is not the loopback.
};

FaultOr<std::unique_ptr<Transport>> open_tcp(const Wiring& wiring, const TcpOptions& options);

}  // namespace berth::transport
