// Hosts and ports as links name them: addresses as text, and ranges of ports.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/codec.hpp"
#include "common/fd.hpp"
#include "common/result.hpp"
#include "common/tcp.hpp"

namespace berth {

// Both ends are included. {0, 0} lets the kernel choose.
struct PortRange {
    uint16_t first = 0;
    uint16_t last = 0;
};

Result<Fd> listen_on(const std::string& address, PortRange ports);

HostPort local_host_port(int socket);

}  // namespace berth
