#include "rendezvous/net/channel.hpp"

#include <gmock/gmock.h>

#include "common/codec.hpp"
#include "rendezvous/net/tcp.hpp"

namespace berth {
namespace {

class Channels : public testing::Test {
  protected:
    // Returns all that the caller sent.
    std::string shake_hands() {
        const std::string greeting = caller.take_output();
        EXPECT_TRUE(answerer.receive(greeting));
        EXPECT_TRUE(caller.receive(answerer.take_output()));
        const std::string proof = caller.take_output();
        EXPECT_FALSE(answerer.authenticated());
        EXPECT_TRUE(answerer.receive(proof));
        return greeting + proof;
    }

    Secret secret = Secret::generate().value();
    Channel caller{Channel::Role::caller, secret};
    Channel answerer{Channel::Role::answerer, secret};
};

TEST_F(Channels, AMessageThatComesAByteAtATimeIsDeliveredWithItsLastByte) {
    shake_hands();
    const std::string frame = caller.seal(70, "body");
    EXPECT_EQ(frame.find("body"), std::string::npos);
    for (size_t i = 0; i + 1 < frame.size(); ++i) {
        EXPECT_TRUE(answerer.receive(frame.substr(i, 1)).value().empty());
    }
    const auto messages = answerer.receive(frame.substr(frame.size() - 1)).value();
    ASSERT_EQ(messages.size(), 1U);
    EXPECT_EQ(messages[0].type, 70);
    EXPECT_EQ(messages[0].body, "body");
}

TEST_F(Channels, AChangeToAnyByteIsDetected) {
    shake_hands();
    const std::string frame = caller.seal(1, "body");
    for (size_t i = 0; i < frame.size(); ++i) {
        std::string damaged = frame;
        damaged[i] ^= 1;
        EXPECT_FALSE(Channel(answerer).receive(damaged)) << i;
    }
}

TEST_F(Channels, AMessageCannotBeRepeatedOrSentBack) {
    shake_hands();
    const std::string frame = caller.seal(1, "body");
    EXPECT_TRUE(answerer.receive(frame));
    EXPECT_FALSE(answerer.receive(frame));
    EXPECT_FALSE(caller.receive(frame));
}

TEST_F(Channels, ARecordedHandshakeDoesNotWorkAgain) {
    Channel later(Channel::Role::answerer, secret);
    EXPECT_FALSE(later.receive(shake_hands()));
    EXPECT_FALSE(later.authenticated());
}

TEST_F(Channels, AnotherProtocolIsRefusedAtItsFirstBytes) {
    const auto heard = answerer.receive("GET / HTTP/1.1\r\nHost: node.example.org\r\n\r\n");
    EXPECT_THAT(heard.error().message, testing::HasSubstr("protocol"));
}

struct Sample {
    int number = 0;
    std::vector<std::string> words;
    std::map<int, std::optional<bool>> flags;
    BERTH_FIELDS(number, words, flags)
};

TEST(Bytes, ARecordComesBackAsItWasAndNoPartOfItPasses) {
    const Sample sample{-5, {"a", "", std::string(3, '\0')}, {{1, true}, {2, std::nullopt}}};
    const std::string bytes = encode(sample);
    const Sample decoded = decode<Sample>(bytes).value();
    EXPECT_EQ(decoded.fields(), sample.fields());
    for (size_t size = 0; size < bytes.size(); ++size) {
        EXPECT_FALSE(decode<Sample>(bytes.substr(0, size))) << size;
    }
    EXPECT_FALSE(decode<Sample>(bytes + "x"));
}

TEST(Bytes, AHugeCountWithNothingBehindItFailsAtOnce) {
    EXPECT_FALSE(decode<std::vector<std::string>>(encode(UINT32_MAX)));
}

TEST(Secrets, OnlySixtyFourDigitsAreASecret) {
    const Secret secret = Secret::generate().value();
    EXPECT_EQ(Secret::from_hex(secret.hex()).value().bytes, secret.bytes);
    EXPECT_FALSE(Secret::from_hex(secret.hex().substr(2)));
    EXPECT_FALSE(Secret::from_hex(std::string(64, 'g')));
}

}  // namespace
}  // namespace berth
