#include "common/local_socket.hpp"

#include <array>

namespace berth {

Result<std::pair<Fd, Fd>> socket_pair(int type) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return fail_errno("cannot make a socket pair");
    }
    return std::pair(Fd(ends[0]), Fd(ends[1]));
}

std::optional<ucred> peer_of(int socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
    return peer;
}

std::optional<uid_t> peer_user(int socket) {
    const auto peer = peer_of(socket);
    return peer ? std::optional(peer->uid) : std::nullopt;
}

}  // namespace berth
