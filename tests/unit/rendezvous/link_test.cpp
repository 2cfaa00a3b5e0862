#include <gmock/gmock.h>
#include <sys/socket.h>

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
    for (size_t i = 0; i < kMaxPendingHandshakes + 10; ++i) {
        silent.push_back(start_connecting({"127.0.0.1", listener->port()}).value());
    }
    const LinkPtr link = call(secret);
    link->send(1, "vote");
    link->close();
    run();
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
