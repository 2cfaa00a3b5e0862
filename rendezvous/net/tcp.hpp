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

// How long a peer's host may be silent before its link is lost. Linux gives up on data that is not
// acknowledged after a little more than the maximum.
inline constexpr std::chrono::seconds kDefaultSilenceLimit{300};
inline constexpr std::chrono::seconds kMaxSilenceLimit{900};

// Both ends are included. {0, 0} lets the kernel choose.
struct PortRange {
    uint16_t first = 0;
    uint16_t last = 0;
};

struct HostPort {
    std::string address;  // Numeric.
    uint16_t port = 0;
    BERTH_FIELDS(address, port)
};

// The numeric addresses of `host`. Blocks for as long as the resolver does.
Result<std::vector<std::string>> resolve_host(const std::string& host);

// The connection is still under way on return.
Result<Fd> start_connecting(const HostPort& peer);

// On a free port of `ports`. An empty `address` means every address of this host.
Result<Fd> listen_on(const std::string& address, PortRange ports);

// Has the kernel probe an idle peer about every `interval`, and bear its silence for `limit`.
void probe_when_idle(int socket, std::chrono::seconds interval, std::chrono::seconds limit);

HostPort local_host_port(int socket);

}  // namespace berth
