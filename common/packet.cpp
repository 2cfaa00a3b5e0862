#include "common/packet.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "common/fd_passing.hpp"
#include "common/file.hpp"
#include "common/local_socket.hpp"

namespace berth {
namespace {

struct PacketHeader {
    uint16_t type;
    uint16_t body_is_in_file;  // Which is then the first descriptor.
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

Result<std::pair<Fd, Fd>> packet_pair(std::chrono::milliseconds send_timeout) {
    auto ends = socket_pair(SOCK_SEQPACKET);
    if (!ends) return ends;
    const timeval limit{send_timeout.count() / 1000, send_timeout.count() % 1000 * 1000};
    for (const int end : {ends->first.get(), ends->second.get()}) {
        ::setsockopt(end, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    }
    return ends;
}

Result<> send_packet(int socket, uint16_t type, std::string_view body, int fd) {
    PacketHeader header{type, body.size() > kMaxInlineBytes};
    Fd file;
    if (header.body_is_in_file != 0) {
        file.reset(::memfd_create("berth-message", MFD_CLOEXEC));
        if (!file || !write_all(file.get(), body)) return fail_errno("cannot store a message");
        body = {};
    }
    std::array<iovec, 2> parts{
        {{&header, sizeof header}, {const_cast<char*>(body.data()), body.size()}}};
    // Watching a socket makes it non-blocking, and the kernel then ignores its timeout.
    timeval timeout{};
    socklen_t length = sizeof timeout;
    while (send_with_fds(socket, parts, {file.get(), fd}, MSG_DONTWAIT) < 0) {
        pollfd room{socket, POLLOUT, 0};
        if (errno != EAGAIN ||
            ::getsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, &length) != 0 ||
            TEMP_FAILURE_RETRY(::poll(
                &room, 1, static_cast<int>(timeout.tv_sec * 1000 + timeout.tv_usec / 1000))) <= 0) {
            return fail_errno("cannot send");
        }
    }
    return {};
}

Result<Packet> receive_packet(int socket, Sender sender) {
    PacketHeader header{};
    std::array<char, kMaxInlineBytes> body;
    std::array<iovec, 2> parts{{{&header, sizeof header}, {body.data(), body.size()}}};
    ReceivedMessage got;
    // A peer that closes with packets unread is reported once, ahead of what it had sent.
    do {
        got = receive_with_fds(socket, parts, sender == Sender::trusted ? kMaxPassedFds : 0);
    } while (got.size < 0 && errno == ECONNRESET);
    if (got.size < 0) return fail_errno("cannot receive");
    if (got.size == 0) return tl::unexpected(Error{"it has ended", EPIPE});

    const auto size = static_cast<size_t>(got.size);
    if (size < sizeof header || got.truncated || (header.body_is_in_file != 0 && !got.fds[0])) {
        return fail("a message is malformed, or no descriptor is left to receive it");
    }
    if (header.body_is_in_file == 0) {
        return Packet{header.type, std::string(body.data(), size - sizeof header),
                      std::move(got.fds[0])};
    }
    auto stored = read_body(got.fds[0]);
    if (!stored) return pass_on(stored);
    return Packet{header.type, std::move(*stored), std::move(got.fds[1])};
}

}  // namespace berth
