#include <gmock/gmock.h>
#include <poll.h>

#include "tests/unit/transport/small_job.hpp"
#include "transport/tcp/connection.hpp"
#include "transport/tcp/socket.hpp"

namespace berth::transport {
namespace {

// Connects to rank 0 of the test's own job, as something that is not one of its ranks.
Fd connect_stranger(const SmallJob& job) {
    tcp::Place place{};
    std::memcpy(&place, job.address_of(0, Kind::kTcp).data() + 16, sizeof place);
    Fd socket = tcp::connect_to(place).value();
    pollfd connected{socket.get(), POLLOUT, 0};
    ::poll(&connected, 1, -1);
    return socket;
}

bool is_hung_up_on(RankEndpoint& endpoint, const Fd& socket) {
    pollfd closed{socket.get(), POLLRDHUP, 0};
    for (const auto deadline = Clock::now() + kTestTimeout; Clock::now() < deadline;) {
        if (!endpoint.progress() && ::poll(&closed, 1, 1) == 1) return true;
    }
    return false;
}

void expect_a_message_to_pass(SmallJob& job) {
    job.run([&](int rank) {
        MessageRequest* request =
            rank == 0 ? job[0].receive(1, 0, 0, nullptr, 0) : job[1].send(0, 0, nullptr, 0);
        EXPECT_EQ(finish(job[rank], request), Code::kOk);
    });
}

TEST(Tcp, TakesNothingFromAConnectionWithoutTheToken) {
    SmallJob job({0, 1});
    const Fd stranger = connect_stranger(job);
    const std::array<tcp::Frame, 2> frames{
        {{tcp::Type::kHello, 1, 0, 0}, {tcp::Type::kMessage, 0, 0, 0}}};
    ASSERT_EQ(::write(stranger.get(), frames.data(), sizeof frames), ssize_t{sizeof frames});
    EXPECT_TRUE(is_hung_up_on(job[0], stranger));
    EXPECT_EQ(job[0].waiting_messages(), 0U);
    expect_a_message_to_pass(job);
}

TEST(Tcp, KeepsOnlySoManySilentConnections) {
    SmallJob job({0, 1});
    std::vector<Fd> strangers(80);
    for (Fd& stranger : strangers) stranger = connect_stranger(job);
    EXPECT_TRUE(is_hung_up_on(job[0], strangers.front()));
    EXPECT_LE(job[0].usage().connections, 66U);
    expect_a_message_to_pass(job);
}

TEST(Tcp, ConnectsOnlyToThePeersThatItUses) {
    SmallJob job({0, 1, 2, 3});
    ASSERT_EQ(finish(job[1], job[1].send(0, 0, nullptr, 0)), Code::kOk);
    EXPECT_EQ(job[1].usage().connections, 1U);
    EXPECT_EQ(job[2].usage().connections, 0U);
}

TEST(Tcp, FindsOutThatAPeerItOnlyListensToIsGone) {
    SmallJob job({0, 1, 2});
    job.close(1);
    EXPECT_EQ(finish(job[0], job[0].receive(1, 0, 0, nullptr, 0)), Code::kPeerDead);
    EXPECT_THAT(job[0].explain_loss(1), testing::StartsWith("rank 1 on n1 is gone: "));
}

TEST(Tcp, HoldsASenderBackAtAFullInboxAndLosesNothing) {
    constexpr size_t kCount = Inbox::kMaxWaitingBytes / tcp::kEagerBytes * 3 / 4;
    SmallJob job({0, 1});
    std::vector<char> bytes(tcp::kEagerBytes);
    std::vector<MessageRequest*> sends(kCount);
    for (size_t i = 0; i < kCount; ++i) sends[i] = job[1].send(0, i, bytes.data(), bytes.size());
    while (!job[0].wiring().inbox.full()) {
        job[0].progress();
        job[1].progress();
    }
    EXPECT_EQ(sends.back()->code, Code::kPending);
    job.run([&](int rank) {
        std::vector<char> in(bytes.size());
        for (size_t i = 0; i < kCount; ++i) {
            MessageRequest* request =
                rank == 0 ? job[0].receive(1, 0, 0, in.data(), in.size()) : sends[i];
            ASSERT_EQ(finish(job[rank], request), Code::kOk);
            ASSERT_EQ(request->tag, i);
        }
    });
}

TEST(Tcp, NamesAnInterfaceThatDoesNotExist) {
    EXPECT_THAT(tcp::listen_on("nope0").error().message,
                testing::HasSubstr("BERTH_TCP_INTERFACE=nope0"));
}

}  // namespace
}  // namespace berth::transport
