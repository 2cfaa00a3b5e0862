#include "rendezvous/vote/packet.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <vector>

#include "common/file.hpp"

namespace berth {
namespace {

struct PacketHeader {
    uint16_t type;
    uint16_t body_is_in_file;  // Which is then the first descriptor.
};

struct alignas(cmsghdr) TwoDescriptors {
    std::array<char, CMSG_SPACE(2 * sizeof(int))> bytes{};
};

Result<std::string> read_body(const Fd& file) {
    struct stat status {};
    if (::fstat(file.get(), &status) != 0) return fail_errno("a message has no body");
    if (static_cast<size_t>(status.st_size) > kMaxPacketBytes) {
        return fail("a message is longer than {} bytes", kMaxPacketBytes);
    }
    std::string body(status.st_size, '\0');
    if (::pread(file.get(), body.data(), body.size(), 0) != status.st_size) {
        return fail_errno("cannot read a message");
    }
    return body;
}

}  // namespace

Result<std::pair<Fd, Fd>> packet_pair(std::chrono::seconds patience) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return fail_errno("cannot make a socket pair");
    }
    const timeval limit{patience.count(), 0};
    for (const int end : ends) ::setsockopt(end, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    return std::pair(Fd(ends[0]), Fd(ends[1]));
}

Result<> send_packet(int socket, uint16_t type, std::string_view body, int fd) {
    PacketHeader header{type, body.size() > kMaxInlineBytes};
    std::vector<int> fds;
    Fd file;
    if (header.body_is_in_file != 0) {
        file.reset(::memfd_create("berth-message", MFD_CLOEXEC));
        if (!file || !write_all(file.get(), body)) return fail_errno("cannot store a message");
        fds.push_back(file.get());
        body = {};
    }
    if (fd >= 0) fds.push_back(fd);

    std::array<iovec, 2> parts{
        {{&header, sizeof header}, {const_cast<char*>(body.data()), body.size()}}};
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    TwoDescriptors control;
    if (!fds.empty()) {
        const size_t size = fds.size() * sizeof(int);
        message.msg_control = control.bytes.data();
        message.msg_controllen = CMSG_SPACE(size);
        auto* rights = reinterpret_cast<cmsghdr*>(control.bytes.data());
        rights->cmsg_len = CMSG_LEN(size);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), fds.data(), size);
    }
    // Watching a socket makes it non-blocking, and the kernel then ignores its patience.
    timeval patience{};
    socklen_t length = sizeof patience;
    while (TEMP_FAILURE_RETRY(::sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT)) < 0) {
        pollfd room{socket, POLLOUT, 0};
        if (errno != EAGAIN ||
            ::getsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &patience, &length) != 0 ||
            TEMP_FAILURE_RETRY(::poll(&room, 1, static_cast<int>(patience.tv_sec * 1000))) <= 0) {
            return fail_errno("cannot send");
        }
    }
    return {};
}

Result<Packet> receive_packet(int socket, Sender sender) {
    PacketHeader header{};
    std::array<char, kMaxInlineBytes> body;
    std::array<iovec, 2> parts{{{&header, sizeof header}, {body.data(), body.size()}}};
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    TwoDescriptors control;
    if (sender == Sender::trusted) {
        message.msg_control = control.bytes.data();
        message.msg_controllen = control.bytes.size();
    }
    ssize_t got = 0;
    // A peer that closes with packets unread is reported once, ahead of what it had sent.
    do {
        got = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    } while (got < 0 && (errno == EINTR || errno == ECONNRESET));
    if (got < 0) return fail_errno("cannot receive");
    if (got == 0) return tl::unexpected(Error{"it has ended", EPIPE});

    std::vector<Fd> fds;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message)) {
        std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
        for (const int number : numbers) fds.emplace_back(number);
    }
    if (static_cast<size_t>(got) < sizeof header ||
        (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0 ||
        (header.body_is_in_file != 0 && fds.empty())) {
        return fail("a message is malformed, or no descriptor is left to receive it");
    }
    Packet packet{header.type, std::string(body.data(), got - sizeof header)};
    if (header.body_is_in_file != 0) {
        auto stored = read_body(fds[0]);
        if (!stored) return pass_on(stored);
        packet.body = std::move(*stored);
        fds.erase(fds.begin());
    }
    if (!fds.empty()) packet.fd = std::move(fds[0]);
    return packet;
}

}  // namespace berth
