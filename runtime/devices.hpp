// Opens one rank's transports, within its allowance.
#pragma once

#include "runtime/process_resources.hpp"
#include "transport/tcp/socket.hpp"

namespace berth::runtime {

struct Opened {
    transport::Transports transports;
    std::string notice;  // Why a faster transport was passed over, which the user must be told.
};

// TCP takes `listener`, if there is one.
FaultOr<Opened> open_transports(const ProcessResources& held, const transport::Wiring& wiring,
                                Kinds kinds, std::optional<transport::tcp::Listener> listener = {});

}  // namespace berth::runtime
