#include "common/tcp.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <netinet/tcp.h>

#include "common/subprocess.hpp"

namespace berth {
namespace {

Fd listen_on_loopback() {
    SocketAddress address{};
    address.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    return tcp_listen(address).value();
}

int option_of(const Fd& socket, int level, int option) {
    int value = -1;
    socklen_t size = sizeof value;
    ::getsockopt(socket.get(), level, option, &value, &size);
    return value;
}

TEST(TcpSockets, ConnectToThePortThatTheKernelChose) {
    const Fd listener = listen_on_loopback();
    const Fd caller = tcp_socket(AF_INET);
    ASSERT_TRUE(tcp_connect(caller.get(), bound_address(listener.get()).value()));
    ASSERT_TRUE(await_readable(listener.get(),
                               std::chrono::steady_clock::now() + std::chrono::seconds(60)));
    SocketAddress peer{};
    socklen_t size = sizeof peer;
    const Fd answerer(::accept(listener.get(), &peer.any, &size));
    EXPECT_EQ(peer.v4.sin_port, bound_address(caller.get()).value().v4.sin_port);
    EXPECT_EQ(unanswered_for(caller.get()).count(), 0);
}

TEST(TcpSockets, DoNotTakeAPortThatAnotherHasOnlyBound) {
    SocketAddress address{};
    address.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    const Fd other = tcp_socket(AF_INET);
    const int on = 1;
    ASSERT_EQ(::setsockopt(other.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), 0);
    ASSERT_EQ(::bind(other.get(), &address.any, sizeof address), 0);
    const auto taken = tcp_listen(bound_address(other.get()).value());
    ASSERT_FALSE(taken);
    EXPECT_EQ(taken.error().code, EADDRINUSE);
}

TEST(TcpSockets, NeverBlockAndCloseOnExec) {
    const Fd listener = listen_on_loopback();
    EXPECT_NE(::fcntl(listener.get(), F_GETFL) & O_NONBLOCK, 0);
    EXPECT_EQ(::fcntl(listener.get(), F_GETFD), FD_CLOEXEC);
}

TEST(TcpSockets, OnceTunedSendAtOnceAndProbeAnIdlePeer) {
    const Fd socket = tcp_socket(AF_INET);
    tune_socket(socket.get(), std::chrono::seconds(7));
    EXPECT_EQ(option_of(socket, IPPROTO_TCP, TCP_NODELAY), 1);
    EXPECT_EQ(option_of(socket, SOL_SOCKET, SO_KEEPALIVE), 1);
    EXPECT_EQ(option_of(socket, IPPROTO_TCP, TCP_KEEPIDLE), 7);
    EXPECT_EQ(option_of(socket, IPPROTO_TCP, TCP_KEEPINTVL), 7);
}

}  // namespace
}  // namespace berth
