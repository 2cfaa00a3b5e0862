// Setting up TCP sockets. All are non-blocking and close on exec.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <chrono>
#include <optional>

#include "common/fd.hpp"
#include "common/result.hpp"

namespace berth {

// An IPv4 or IPv6 address with its port.
union SocketAddress {
    sockaddr_in6 v6;  // The largest is first, so that {} clears all of it.
    sockaddr_in v4;
    sockaddr any;
};

// No descriptor if the system refuses, and errno says why.
Fd tcp_socket(int family);

// With port 0 the kernel chooses one. "::" takes IPv4 calls too. These two fail with the system's
// reason alone, for the caller to say what it was for.
Result<Fd> tcp_listen(const SocketAddress& address);

// The connection is still under way on return.
Result<> tcp_connect(int socket, const SocketAddress& peer);

std::optional<SocketAddress> bound_address(int socket);

// Turns off Nagle's delay, and has the kernel probe an idle peer at this interval.
void tune_socket(int socket, std::chrono::seconds probe_interval);

// How long the peer's kernel has left us without an answer that it owes. A peer process that is
// stopped or slow does not count, since its kernel still answers.
std::chrono::milliseconds unanswered_for(int socket);

}  // namespace berth
