// TCP sockets as links use them. All are non-blocking and close on exec.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/codec.hpp"
#include "common/fd.hpp"
#include "common/result.hpp"

namespace berth {

// Both ends are included. {0, 0} lets the kernel choose.
struct PortRange {
    uint16_t first = 0;
    uint16_t last = 0;
};

// "60001-63000", as SrunPortRange has it. An empty text is {0, 0}.
Result<PortRange> parse_port_range(std::string_view text);

struct Endpoint {
    std::string address;  // Numeric.
    uint16_t port = 0;
    BERTH_FIELDS(address, port)
};

// The numeric addresses of `host`. Blocks for as long as the resolver does.
Result<std::vector<std::string>> resolve_host(const std::string& host);

// The connection is still under way on return.
Result<Fd> start_connecting(const Endpoint& peer);

// On a free port of `ports`. An empty `address` means every address of this host.
Result<Fd> listen_on(const std::string& address, PortRange ports);

Endpoint local_endpoint(int socket);
Endpoint peer_endpoint(int socket);

// Turns off Nagle's delay, and has the kernel probe an idle peer at this interval.
void tune_socket(int socket, std::chrono::seconds probe_interval);

// How long the peer's kernel has left us without an answer that it owes. A peer process that is
// stopped or slow does not count, since its kernel still answers.
std::chrono::milliseconds unanswered_for(int socket);

}  // namespace berth
