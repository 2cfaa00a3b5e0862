// Sending descriptors with a message on a Unix socket. It allocates nothing and needs no library,
// so that code which is preloaded into other programs can use it.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "common/fd.hpp"

namespace berth {

// The most that one message carries: a packet's long body, and one of the sender's own.
inline constexpr size_t kMaxPassedFds = 2;

using PassedFds = std::array<int, kMaxPassedFds>;

// Like sendmsg(), but it goes on after a signal and never raises SIGPIPE. Negative numbers in
// `fds` are left out. `to` is for a socket that is not connected.
inline ssize_t send_with_fds(int socket, std::span<iovec> parts, PassedFds fds, int flags = 0,
                             const sockaddr_un* to = nullptr) {
    msghdr message{.msg_name = const_cast<sockaddr_un*>(to),
                   .msg_namelen = static_cast<socklen_t>(to == nullptr ? 0 : sizeof *to),
                   .msg_iov = parts.data(),
                   .msg_iovlen = parts.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fds)> control{};
    const auto end = std::remove_if(fds.begin(), fds.end(), [](int fd) { return fd < 0; });
    if (const size_t size = (end - fds.begin()) * sizeof(int); size > 0) {
        const cmsghdr rights{CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(control.data(), &rights, sizeof rights);
        std::memcpy(control.data() + CMSG_LEN(0), fds.data(), size);
        message.msg_control = control.data();
        message.msg_controllen = CMSG_SPACE(size);
    }
    return TEMP_FAILURE_RETRY(::sendmsg(socket, &message, flags | MSG_NOSIGNAL));
}

struct ReceivedMessage {
    ssize_t size = -1;                  // As recvmsg() returns it, with errno.
    bool truncated = false;             // Bytes or descriptors were lost for want of room.
    std::array<Fd, kMaxPassedFds> fds;  // In the sender's order. They close on exec.
};

// Like recvmsg(), but it goes on after a signal. The kernel closes descriptors beyond `max_fds`.
inline ReceivedMessage receive_with_fds(int socket, std::span<iovec> parts,
                                        size_t max_fds = kMaxPassedFds) {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(PassedFds))> control{};
    // Not CMSG_SPACE, whose padding has room for one more.
    msghdr message{.msg_iov = parts.data(),
                   .msg_iovlen = parts.size(),
                   .msg_control = max_fds == 0 ? nullptr : control.data(),
                   .msg_controllen =
                       max_fds == 0 ? 0 : CMSG_LEN(std::min(max_fds, kMaxPassedFds) * sizeof(int))};
    ReceivedMessage received;
    received.size = TEMP_FAILURE_RETRY(::recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (received.size < 0) return received;
    received.truncated = (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0;
    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return received;
    PassedFds numbers;
    numbers.fill(-1);
    std::memcpy(numbers.data(), CMSG_DATA(rights),
                std::min(sizeof numbers, rights->cmsg_len - CMSG_LEN(0)));
    for (size_t i = 0; i < numbers.size(); ++i) received.fds[i].reset(numbers[i]);
    return received;
}

}  // namespace berth
