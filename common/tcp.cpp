#include "common/tcp.hpp"

#include <netinet/tcp.h>

namespace berth {
namespace {

void set_socket_option(int socket, int level, int option, int value) {
    ::setsockopt(socket, level, option, &value, sizeof value);
}

}  // namespace

Fd tcp_socket(int family) {
    return Fd(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Result<Fd> tcp_listen(const SocketAddress& address) {
    Fd socket = tcp_socket(address.any.sa_family);
    if (!socket) return fail_code(errno);
    // Without SO_REUSEADDR: it would take a port that an srun has bound and does not listen on yet,
    // and Slurm does not recover from that.
    if (address.any.sa_family == AF_INET6)
        set_socket_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (::bind(socket.get(), &address.any, sizeof address) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
        return fail_code(errno);
    }
    return socket;
}

Result<> tcp_connect(int socket, const SocketAddress& peer) {
    if (::connect(socket, &peer.any, sizeof peer) == 0 || errno == EINPROGRESS) return {};
    return fail_code(errno);
}

std::optional<SocketAddress> bound_address(int socket) {
    SocketAddress address{};
    socklen_t size = sizeof address;
    if (::getsockname(socket, &address.any, &size) != 0) return std::nullopt;
    return address;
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
