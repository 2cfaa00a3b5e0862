#include "common/local_socket.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include "common/fd_passing.hpp"
#include "common/file.hpp"
#include "common/packet.hpp"

namespace berth {
namespace {

Fd file_holding(char letter) {
    Fd file(::memfd_create("test", 0));
    EXPECT_TRUE(write_all(file.get(), {&letter, 1}));
    return file;
}

char letter_in(const Fd& file) {
    char letter = '?';
    return ::pread(file.get(), &letter, 1, 0) == 1 ? letter : '?';
}

class FdPassing : public testing::Test {
  protected:
    ssize_t send(PassedFds fds) { return send_with_fds(ends.first.get(), {&body, 1}, fds); }
    ReceivedMessage receive(size_t max_fds) {
        return receive_with_fds(ends.second.get(), {&body, 1}, max_fds);
    }

    std::pair<Fd, Fd> ends = socket_pair(SOCK_SEQPACKET).value();
    char byte = 0;
    iovec body{&byte, 1};
};

TEST_F(FdPassing, KeepsTheOrderAndClosesOnExec) {
    ASSERT_EQ(send({file_holding('a').get(), file_holding('b').get()}), 1);
    const ReceivedMessage got = receive(2);
    EXPECT_FALSE(got.truncated);
    EXPECT_EQ(letter_in(got.fds[0]), 'a');
    EXPECT_EQ(letter_in(got.fds[1]), 'b');
    EXPECT_EQ(::fcntl(got.fds[0].get(), F_GETFD), FD_CLOEXEC);
}

TEST_F(FdPassing, LeavesOutNegativeNumbers) {
    ASSERT_EQ(send({-1, file_holding('b').get()}), 1);
    const ReceivedMessage got = receive(2);
    EXPECT_EQ(letter_in(got.fds[0]), 'b');
    EXPECT_FALSE(got.fds[1]);
}

TEST_F(FdPassing, TakesNoMoreThanWasAskedForAndSaysSo) {
    for (const size_t max_fds : {0, 1}) {
        ASSERT_EQ(send({file_holding('a').get(), file_holding('b').get()}), 1);
        const ReceivedMessage got = receive(max_fds);
        EXPECT_TRUE(got.truncated);
        EXPECT_EQ(static_cast<bool>(got.fds[0]), max_fds == 1);
        EXPECT_FALSE(got.fds[1]);
    }
}

TEST_F(FdPassing, ToAPeerThatHasGoneFailsWithoutASignal) {
    ends.second.reset();
    EXPECT_EQ(send({-1, -1}), -1);
    EXPECT_EQ(errno, EPIPE);
}

TEST(LocalSocket, ANameIsTakenOnlyWhileItsSocketIsOpen) {
    const LocalName name(0xbe27400000000000 + ::getpid());
    Fd first(::socket(AF_UNIX, SOCK_DGRAM, 0));
    const Fd second(::socket(AF_UNIX, SOCK_DGRAM, 0));
    ASSERT_EQ(::bind(first.get(), name.get(), name.size()), 0);
    EXPECT_NE(::bind(second.get(), name.get(), name.size()), 0);
    first.reset();
    EXPECT_EQ(::bind(second.get(), name.get(), name.size()), 0);
}

TEST(LocalSocket, KnowsItsPeersUser) {
    EXPECT_EQ(peer_user(socket_pair(SOCK_STREAM).value().first.get()), ::geteuid());
    EXPECT_EQ(peer_user(-1), std::nullopt);
}

TEST(Packets, CarryADescriptorWithABodyOfAnyLength) {
    const auto [ours, theirs] = packet_pair().value();
    for (const size_t size : {size_t{0}, kMaxInlineBytes, kMaxInlineBytes + 1}) {
        const std::string body(size, 'x');
        ASSERT_TRUE(send_packet(ours.get(), 7, body, file_holding('a').get()));
        const Packet packet = receive_packet(theirs.get()).value();
        EXPECT_EQ(packet.type, 7);
        EXPECT_TRUE(packet.body == body) << size;
        EXPECT_EQ(letter_in(packet.fd), 'a');
    }
}

TEST(Packets, FromAnUntrustedSenderHaveNoDescriptorAndNoLongBody) {
    const auto [ours, theirs] = packet_pair().value();
    ASSERT_TRUE(send_packet(ours.get(), 1, "", file_holding('a').get()));
    ASSERT_TRUE(send_packet(ours.get(), 2, std::string(kMaxInlineBytes + 1, 'x')));
    ASSERT_TRUE(send_packet(ours.get(), 3, "plain"));
    EXPECT_FALSE(receive_packet(theirs.get(), Sender::untrusted));
    EXPECT_FALSE(receive_packet(theirs.get(), Sender::untrusted));
    EXPECT_EQ(receive_packet(theirs.get(), Sender::untrusted).value().body, "plain");
}

TEST(Packets, OutliveASenderThatLeftItsOwnUnread) {
    auto [ours, theirs] = packet_pair().value();
    ASSERT_TRUE(send_packet(ours.get(), 1, "unread"));
    ASSERT_TRUE(send_packet(theirs.get(), 2, "last"));
    theirs.reset();
    EXPECT_EQ(receive_packet(ours.get()).value().body, "last");
    EXPECT_EQ(receive_packet(ours.get()).error().code, EPIPE);
}

TEST(Packets, ToAPeerThatNeverReadsFailInTheEnd) {
    const auto [ours, theirs] = packet_pair(std::chrono::seconds(0)).value();
    Result<> sent;
    for (int i = 0; sent && i < 100'000; ++i) sent = send_packet(ours.get(), 1, "x");
    ASSERT_FALSE(sent);
    EXPECT_EQ(sent.error().code, EAGAIN);
}

}  // namespace
}  // namespace berth
