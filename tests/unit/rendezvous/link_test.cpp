#include <gmock/gmock.h>
#include <sys/socket.h>

#include <thread>

#include "rendezvous/net/listener.hpp"

namespace berth {
namespace {

using testing::HasSubstr;

class Links : public testing::Test {
  protected:
    LinkPtr call(const Secret& with) {
        return Link::connect(*loop, "localhost", listener->port(), with);
    }

    void run() {
        const Timer deadline(*loop, std::chrono::seconds(60), [this] {
            ADD_FAILURE() << "the test hung";
            loop->stop();
        });
        ASSERT_TRUE(loop->run());
    }

    std::string why_lost(const LinkPtr& link) {
        std::string why;
        link->on_lost([&](const Error& error) {
            why = error.message;
            loop->stop();
        });
        run();
        return why;
    }

    void keep(const LinkPtr& link) {
        accepted.push_back(link);
        link->on_message([this](Message message) { heard.push_back(std::move(message)); });
        link->on_lost([this](const Error&) { loop->stop(); });
    }

    std::unique_ptr<Loop> loop = Loop::create().value();
    Secret secret = Secret::generate().value();
    std::vector<LinkPtr> accepted;
    std::vector<Message> heard;
    std::unique_ptr<Listener> listener =
        Listener::open(
            *loop, secret, {}, [this](const LinkPtr& link) { keep(link); }, "127.0.0.1")
            .value();
};

TEST_F(Links, MessagesSentBeforeTheHandshakeAndACloseAllArriveInOrder) {
    const std::string large(8 << 20, 'x');
    const LinkPtr link = call(secret);
    link->send(1, "first");
    link->send(2, large);
    link->send(3, "");
    link->close();
    run();
    ASSERT_EQ(heard.size(), 3U);
    EXPECT_EQ(heard[0].body, "first");
    EXPECT_TRUE(heard[1].body == large);
    EXPECT_EQ(heard[2].type, 3);
}

TEST_F(Links, ACallerWithAnotherSecretIsNeverHandedOver) {
    const LinkPtr link = call(Secret::generate().value());
    link->send(1, "let me in");
    EXPECT_THAT(why_lost(link), HasSubstr("secret"));
    EXPECT_TRUE(accepted.empty());
}

TEST_F(Links, ARefusedConnectionIsReportedFromTheLoop) {
    const uint16_t port = listener->port();
    listener.reset();
    EXPECT_THAT(why_lost(Link::connect(*loop, "127.0.0.1", port, secret)), HasSubstr("refused"));
}

TEST_F(Links, SilentCallersThatFillTheTableDoNotKeepTheStepOut) {
    std::vector<Fd> silent;
    silent.reserve(kMaxPendingHandshakes + 10);
    for (size_t i = 0; i < kMaxPendingHandshakes + 10; ++i) {
        silent.push_back(start_connecting({"127.0.0.1", listener->port()}).value());
    }
    const LinkPtr link = call(secret);
    link->send(1, "vote");
    link->close();
    run();
    EXPECT_EQ(heard.size(), 1U);
}

// The callers' loop stands still for longer than the listener waits for a full table, as an agent's
// does while it loads a library from a slow disk.
TEST_F(Links, MoreSlowCallersThanTheTableHoldsAllGetThrough) {
    constexpr size_t kCallers = kMaxPendingHandshakes + 10;
    const auto slow = Loop::create().value();
    std::vector<LinkPtr> callers;
    for (size_t i = 0; i < kCallers; ++i) {
        callers.push_back(Link::connect(*slow, "127.0.0.1", listener->port(), secret));
        callers.back()->on_lost([](const Error& why) { ADD_FAILURE() << why.message; });
        callers.back()->send(1, "vote");
    }
    const Timer stall(*loop, std::chrono::milliseconds(2500), [this] { loop->stop(); });
    run();
    const auto deadline = std::chrono::steady_clock::now() + kHandshakeDeadline;
    while (heard.size() < kCallers && std::chrono::steady_clock::now() < deadline) {
        for (Loop* turn : {slow.get(), loop.get()}) {
            const Timer slice(*turn, std::chrono::milliseconds(5), [turn] { turn->stop(); });
            ASSERT_TRUE(turn->run());
        }
    }
    EXPECT_EQ(heard.size(), kCallers);
}

TEST_F(Links, LinksThatThreadsHaveAnsweredCarryEveryMessageInOrderOnTheOwnersLoop) {
    constexpr size_t kCallers = 3 * kCallersBeforeThreads;
    const auto owner = std::this_thread::get_id();
    const auto echo = [&](const LinkPtr& link) {
        EXPECT_EQ(std::this_thread::get_id(), owner);
        accepted.push_back(link);
        link->on_message([raw = link.get()](const Message& m) { raw->send(m.type, m.body); });
    };
    listener = Listener::open(*loop, secret, {}, echo, "127.0.0.1").value();
    const std::vector<std::string> sent = {"first", std::string(100'000, 'x'), "last"};
    std::vector<std::vector<std::string>> echoed(kCallers);
    std::vector<LinkPtr> callers;
    size_t finished = 0;
    for (auto& own : echoed) {
        const LinkPtr& link = callers.emplace_back(call(secret));
        link->on_message([&](const Message& message) {
            own.push_back(message.body);
            if (own.size() == sent.size() && ++finished == kCallers) loop->stop();
        });
        for (const std::string& body : sent) link->send(1, body);
    }
    run();
    EXPECT_EQ(std::count(echoed.begin(), echoed.end(), sent), kCallers);
}

TEST_F(Links, AListenerMayBeDestroyedWhileItsThreadsAnswer) {
    const auto take = [&](const LinkPtr& link) {
        accepted.push_back(link);
        if (accepted.size() < 2 * kCallersBeforeThreads) return;
        listener.reset();
        loop->post([this] { loop->stop(); });
    };
    listener = Listener::open(*loop, secret, {}, take, "127.0.0.1").value();
    std::vector<LinkPtr> callers(3 * kCallersBeforeThreads);
    for (LinkPtr& caller : callers) caller = call(secret);
    run();
    EXPECT_EQ(accepted.size(), 2 * kCallersBeforeThreads);
}

TEST_F(Links, ACallerThatIsDroppedBeforeItIsAnsweredCallsAgain) {
    const Fd door = listen_on("127.0.0.1", {}).value();
    int calls = 0;
    const auto take_call = [&] {
        Fd socket(::accept4(door.get(), nullptr, nullptr, SOCK_NONBLOCK));
        if (socket && ++calls > 2) keep(Link::answer(*loop, std::move(socket), secret));
    };
    const Watch watch = Watch::start(*loop, door.get(), take_call).value();
    const LinkPtr link =
        Link::connect(*loop, "127.0.0.1", local_host_port(door.get()).port, secret);
    link->send(1, "vote");
    link->close();
    run();
    EXPECT_EQ(calls, 3);
    EXPECT_EQ(heard.size(), 1U);
}

TEST_F(Links, AListenerStaysWithinItsPortRange) {
    const uint16_t port = listener->port();
    const auto open = [&] { return Listener::open(*loop, secret, {port, port}, {}, "127.0.0.1"); };
    EXPECT_THAT(open().error().message, HasSubstr("in use"));
    listener.reset();
    EXPECT_EQ(open().value()->port(), port);
}

TEST_F(Links, ACancelledTimerNeverFires) {
    Timer cancelled(*loop, {}, [] { ADD_FAILURE(); });
    const Timer later(*loop, std::chrono::milliseconds(1), [this] { loop->stop(); });
    cancelled.cancel();
    run();
    EXPECT_FALSE(later.pending());
}

}  // namespace
}  // namespace berth
