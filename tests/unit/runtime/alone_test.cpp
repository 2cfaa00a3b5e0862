// Endpoints that open alone, several to a thread, so that a test decides who moves when.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/resource.h>

#include <berth.hpp>

#include "runtime/alone/address.hpp"
#include "runtime/api.hpp"
#include "tests/unit/dice.hpp"
#include "transport/tcp/connection.hpp"

namespace berth::runtime {
namespace {

using namespace std::chrono_literals;

// Only a failing test waits this long.
constexpr auto kAloneTimeout = 60s;
constexpr berth_filter kAnyMessage{BERTH_ANY_SOURCE, 0, 0, 0, 0};

Endpoint open_alone(const char* transports) {
    ::setenv("BERTH_TCP_INTERFACE", "lo", 1);
    return Endpoint(berth::Alone{0, transports});
}

// Lets `movers` work until `condition` holds.
bool comes_true(std::initializer_list<Endpoint*> movers, const std::function<bool()>& condition) {
    for (const auto end = transport::Clock::now() + kAloneTimeout; !condition(); ::sched_yield()) {
        if (transport::Clock::now() > end) return false;
        for (Endpoint* each : movers) each->progress();
    }
    return true;
}

Event next_event(Endpoint& of) {
    std::array<Event, 1> room{};
    EXPECT_EQ(of.wait_any(room, kAloneTimeout).size(), 1U);
    return room[0];
}

bool is_readable(int fd) {
    pollfd asked{fd, POLLIN, 0};
    return ::poll(&asked, 1, 0) == 1;
}

class TwoAlone : public testing::TestWithParam<const char*> {
  protected:
    // Afterwards the server knows the client as its peer 1.
    void greet() {
        server.post_recv(kAnyMessage, {});
        client.post_send({to_server, 0, 0, 0}, {});
        ASSERT_EQ(next_event(client).status, BERTH_OK);
        ASSERT_EQ(next_event(server).envelope.peer, 1);
    }

    Endpoint server = open_alone(GetParam());
    Endpoint client = open_alone(GetParam());
    int to_server = client.add_peer(server.address());
    std::vector<std::byte> large = std::vector<std::byte>(100'000);
};

INSTANTIATE_TEST_SUITE_P(Over, TwoAlone, testing::Values("shm", "tcp"),
                         [](const auto& each) { return each.param; });

TEST_P(TwoAlone, KeepOneNumberForEachAddressAndLearnASendersFromItsFirstMessage) {
    EXPECT_EQ(client.add_peer(server.address()), to_server);
    EXPECT_EQ(client.add_peer(client.address()), BERTH_SELF);
    server.progress();
    EXPECT_EQ(server.peer_transport(1), "");
    greet();
    EXPECT_EQ(server.peer_transport(1), GetParam());
    EXPECT_THAT(server.address(1).bytes, testing::ElementsAreArray(client.address().bytes));
    EXPECT_EQ(server.add_peer(client.address()), 1);
}

TEST_P(TwoAlone, RefuseAnAlteredCopyOfAKnownAddress) {
    const berth_address real = server.address();
    AloneAddress altered = unpack({reinterpret_cast<const char*>(&real), sizeof real}).value();
    altered.rank = 3;
    int peer = 0;
    EXPECT_EQ(berth_add_peer(client.get(), pack(altered).data(), sizeof real, &peer),
              BERTH_ERR_INVALID);
}

TEST_P(TwoAlone, DeliverWhatASenderLeftBeforeItClosedUnheard) {
    client.send(to_server, 7, {});
    client.close();
    EXPECT_EQ(server.recv({}, {}).tag, 7U);
}

TEST_P(TwoAlone, FailWhatNamesAPeerThatHasGoneAndGoOnListeningToAnyone) {
    greet();
    int marker = 0;
    server.post_recv({BERTH_ANY_SOURCE, 0, 0, 1, 1}, {}, &marker);
    client.post_send({to_server, 0, 0, 0}, large);
    std::optional<Claimed> claimed;
    ASSERT_TRUE(comes_true({&client}, [&] { return !!(claimed = server.claim(kAnyMessage)); }));
    server.post_recv({1, 0, 0, 0, 0}, {});
    server.post_send({1, 0, 0, 0}, large);
    // More than may be under way at once.
    for (int count = 0; count < 200; ++count) server.post_read({1, 0, 0}, {});
    client = open_alone(GetParam());
    for (int count = 0; count < 202; ++count)
        ASSERT_EQ(next_event(server).status, BERTH_ERR_PEER_DEAD);
    EXPECT_THAT(berth_last_error()->message, testing::StartsWith("peer 1 on "));
    server.post_claimed(claimed.value_or(Claimed{}), large);
    EXPECT_EQ(next_event(server).status, BERTH_ERR_PEER_DEAD);
    EXPECT_THROW(server.probe({1, 0, 0, 0, 0}), Failure);

    client.send(client.add_peer(server.address()), 1, {});
    const Event event = next_event(server);
    EXPECT_EQ(std::pair(event.user, event.envelope.peer),
              std::pair(static_cast<void*>(&marker), 2));
}

TEST_P(TwoAlone, KeepARegionUntilItsReaderHasFinishedOrGone) {
    greet();
    Region region = server.register_region(large, BERTH_MAY_READ);
    std::vector<std::byte> copy(large.size());
    client.post_read({to_server, region.key(), 0}, copy);
    // It follows the read, so the server has begun to answer that when it comes.
    client.send(to_server, 0, {});
    server.recv({}, {});
    server.progress();
    EXPECT_FALSE(region.deregister_for(0s));
    client.close();
    EXPECT_TRUE(region.deregister_for(kAloneTimeout));
}

TEST_P(TwoAlone, MakeADescriptorReadableOnlyWhenThereIsWork) {
    std::array<Event, 1> room{};
    for (const char* who : {"a newcomer", "a known peer"}) {
        server.post_recv(kAnyMessage, {});
        int fd = -1;
        ASSERT_TRUE(comes_true({&server}, [&] { return !is_readable(fd = server.arm()); }));
        client.send(to_server, 0, {});
        EXPECT_TRUE(is_readable(fd)) << who;
        while (server.wait_any(room, 0s).empty()) {
            pollfd armed{server.arm(), POLLIN, 0};
            ASSERT_EQ(::poll(&armed, 1, -1), 1);
        }
    }
}

TEST(OpenAlone, SaysWhatIsWrongWithACall) {
    berth_endpoint* none = nullptr;
    EXPECT_EQ(berth_endpoint_open_alone(4, nullptr, &none), BERTH_ERR_INVALID);
    EXPECT_EQ(berth_endpoint_open_alone(0, "shm,ucx", &none), BERTH_ERR_INVALID);
    const Endpoint near = open_alone("shm");
    EXPECT_EQ(berth_barrier(near.get(), 0), BERTH_ERR_INVALID);
    berth_address address{};
    EXPECT_EQ(berth_get_address(near.get(), 1, &address), BERTH_ERR_INVALID);
    address = open_alone("tcp").address();
    int peer = 0;
    EXPECT_EQ(berth_add_peer(near.get(), &address, sizeof address, &peer), BERTH_ERR_UNREACHABLE);
    EXPECT_THAT(berth_last_error()->message, testing::EndsWith("it has tcp, and this one has shm"));
}

TEST(OpenAlone, AsRanksThatPollNameTheOneThatDoesNot) {
    ::setenv("BERTH_TCP_INTERFACE", "lo", 1);
    ::setenv("BERTH_STALL_SECONDS", "1", 1);
    ::setenv("PMI_SIZE", "3", 1);
    std::vector<Endpoint> ranks;
    for (const char* rank : {"0", "1", "2"}) {
        ::setenv("PMI_RANK", rank, 1);
        ranks.emplace_back(berth::Alone{BERTH_AS_RANK, "shm"});
    }
    for (const char* name : {"BERTH_STALL_SECONDS", "PMI_SIZE", "PMI_RANK"}) ::unsetenv(name);
    ranks[0].post_recv({ranks[0].add_peer(ranks[1].address()), 0, 0, 0, 0}, {});
    ranks[1].add_peer(ranks[0].address());
    ranks[1].post_recv({ranks[1].add_peer(ranks[2].address()), 0, 0, 0, 0}, {});

    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe2(ends.data(), O_NONBLOCK), 0);
    const Fd said(ends[0]);
    const Fd real_stderr(::dup(STDERR_FILENO));
    ::dup2(Fd(ends[1]).get(), STDERR_FILENO);
    const bool spoke = comes_true({ranks.data(), &ranks[1]}, [&] {
        ranks[0].idle();
        ranks[1].idle();
        return is_readable(said.get());
    });
    ::dup2(real_stderr.get(), STDERR_FILENO);
    ASSERT_TRUE(spoke);
    std::string text(1000, 0);
    text.resize(std::max<ssize_t>(::read(said.get(), text.data(), text.size()), 0));
    EXPECT_THAT(text,
                testing::ContainsRegex("^berth: rank 0 on [^ ]+ and 1 other have waited [0-9]+ "
                                       "s. Not communicating: rank 2 on "));
}

// Connects to the test's own endpoint, as something that was not given its address.
Fd knock_at(const Endpoint& endpoint) {
    const berth_address packed = endpoint.address();
    const auto address = unpack({reinterpret_cast<const char*>(&packed), sizeof packed});
    Fd socket =
        transport::tcp::connect_to(address->place.value_or(transport::tcp::Place{})).value();
    pollfd connected{socket.get(), POLLOUT, 0};
    ::poll(&connected, 1, -1);
    return socket;
}

TEST(OpenAlone, HangsUpOnAStrangersBytesAndLearnsNoPeerFromThem) {
    using transport::tcp::Type;
    Endpoint server = open_alone("tcp");
    for (unsigned seed = 1; seed <= 60; ++seed) {
        Dice dice(seed);
        const Type type = dice.one_in(2) ? Type::kGreeting : Type(dice.between(0, 8));
        std::string bytes = encode(type, uint64_t{0}, dice.between(0, 99), -dice.one_in(8));
        while (bytes.size() < 200) bytes += static_cast<char>(dice.between(0, 255));
        const Fd stranger = knock_at(server);
        ASSERT_EQ(::write(stranger.get(), bytes.data(), bytes.size()), 200);
        ASSERT_TRUE(comes_true({}, [&] {
            server.arm();
            return is_readable(stranger.get());
        })) << seed;
    }
    EXPECT_EQ(server.peer_transport(1), "");
    EXPECT_EQ(server.counters().unexpected_messages + server.counters().connections, 0U);
}

TEST(OpenAlone, LeavesSilentStrangersNoMoreThanHalfOfItsDescriptors) {
    Endpoint server = open_alone("tcp");
    rlimit before{};
    ::getrlimit(RLIMIT_NOFILE, &before);
    const rlimit few{200, before.rlim_max};
    Fd first = knock_at(server);
    std::vector<Fd> others;
    // Their own ends are moved above the limit.
    while (others.size() < 100) others.emplace_back(::fcntl(knock_at(server).get(), F_DUPFD, 200));
    ::setrlimit(RLIMIT_NOFILE, &few);
    EXPECT_TRUE(comes_true({&server}, [&] { return is_readable(first.get()); }));
    ::setrlimit(RLIMIT_NOFILE, &before);
    EXPECT_EQ(server.counters().connections, 100U);
}

TEST(OpenAlone, ForAnMpiTakesAWantedMessageFromBehindThoseThatFillItsInbox) {
    for (const char* transports : {"shm", "tcp"}) {
        SCOPED_TRACE(transports);
        ::setenv("BERTH_TCP_INTERFACE", "lo", 1);
        Endpoint receiver(berth::Alone{BERTH_FOR_MPI, transports});
        Endpoint sender(berth::Alone{BERTH_FOR_MPI, transports});
        const std::vector<std::byte> bytes(transport::Inbox::kMaxEagerBytes);
        for (size_t sent = 0; sent <= transport::Inbox::kMaxWaitingBytes / 2; sent += bytes.size())
            ASSERT_EQ(berth_send(receiver.get(), BERTH_SELF, 0, bytes.data(), bytes.size()),
                      BERTH_OK);
        berth_address address{};
        berth_get_address(receiver.get(), BERTH_SELF, &address);
        berth_envelope envelope{};
        berth_add_peer(sender.get(), &address, sizeof address, &envelope.peer);
        const berth_filter wanted{BERTH_ANY_SOURCE, 0, 0, 2, ~uint64_t{0}};
        berth_post_recv(receiver.get(), &wanted, nullptr, 0, nullptr, nullptr);
        for (envelope.tag = 1; envelope.tag <= 2; ++envelope.tag) {
            ASSERT_TRUE(comes_true({&sender, &receiver}, [&] {
                return berth_try_send(sender.get(), &envelope, nullptr, 0) == BERTH_OK;
            }));
        }
        EXPECT_EQ(next_event(receiver).envelope.tag, 2U);
    }
}

TEST(OpenAlone, KnowsThatAnMpiWhichAwaitsANeighbourHasNoSharedMemoryOfItsOwn) {
    Endpoint endpoint(berth::Alone{BERTH_FOR_MPI, "shm"});
    const Endpoint neighbour = open_alone("shm");
    const transport::RankEndpoint& inner = *endpoint.get()->inner;
    EXPECT_FALSE(inner.is_bypassed());
    berth_address address{};
    berth_get_address(neighbour.get(), BERTH_SELF, &address);
    berth_filter wanted{};
    berth_add_peer(endpoint.get(), &address, sizeof address, &wanted.source);
    EXPECT_TRUE(inner.is_bypassed());
    berth_post_recv(endpoint.get(), &wanted, nullptr, 0, nullptr, nullptr);
    EXPECT_TRUE(comes_true({}, [&] {
        berth_event event{};
        size_t count = 0;
        berth_wait_any(endpoint.get(), &event, 1, &count, 0);
        berth_idle(endpoint.get(), 0);
        return !inner.is_bypassed();
    }));
}

TEST(OpenAlone, ServesItsOwnOneSidedRequestsWhileItsInboxIsFull) {
    Endpoint endpoint = open_alone("shm");
    std::vector<std::byte> bytes(transport::Inbox::kMaxEagerBytes);
    // A block is a power of two, so each of these counts for twice its size.
    while (berth_send(endpoint.get(), BERTH_SELF, 0, bytes.data(), bytes.size()) == BERTH_OK) {
    }
    ASSERT_EQ(berth_last_error()->status, BERTH_ERR_EXHAUSTED);
    const Region region = endpoint.register_region(bytes, BERTH_MAY_READ);
    endpoint.post_read({BERTH_SELF, region.key(), 0}, {});
    EXPECT_EQ(next_event(endpoint).status, BERTH_OK);
}

}  // namespace
}  // namespace berth::runtime
