#include "transport/inbox.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <random>

#include "transport/loopback.hpp"

namespace berth::transport {
namespace {

struct NumberReceive {
    NumberReceive(int source, uint64_t tag, uint64_t mask)
        : request{.peer = source,
                  .tag = tag,
                  .mask = mask,
                  .data = reinterpret_cast<std::byte*>(&number),
                  .size = sizeof number} {}

    int number = -1;
    MessageRequest request;
};

bool deliver_number(Inbox& inbox, int source, uint64_t tag, int number) {
    return inbox.deliver({source, tag, sizeof number}, reinterpret_cast<std::byte*>(&number));
}

// Matching is defined by the order of the receives and of the messages, not by how they interleave.
TEST(Inbox, GivesEachReceiveTheOldestMessageLeftThatItMatches) {
    for (unsigned seed = 0; seed < 300; ++seed) {
        std::mt19937 random(seed);
        Inbox inbox;
        std::deque<NumberReceive> receives;
        std::vector<MessageRequest> wanted;
        std::map<int, Envelope> messages;
        for (int step = 0; step < 60; ++step) {
            const auto source = static_cast<int>(random() % 3);
            const uint64_t tag = random() % 4;
            if (random() % 2 == 0) {
                messages[step] = {source, tag};
                ASSERT_TRUE(deliver_number(inbox, source, tag, step));
            } else {
                wanted.push_back(receives.emplace_back(source - 1, tag, random() % 4).request);
                inbox.post(receives.back().request);
            }
        }
        for (size_t i = 0; i < wanted.size(); ++i) {
            const auto oldest =
                std::find_if(messages.begin(), messages.end(), [&](const auto& each) {
                    return (each.second.tag & wanted[i].mask) == (wanted[i].tag & wanted[i].mask) &&
                           (wanted[i].peer == kAnySource || wanted[i].peer == each.second.source);
                });
            ASSERT_EQ(receives[i].number, oldest == messages.end() ? -1 : oldest->first) << seed;
            if (oldest != messages.end()) messages.erase(oldest);
        }
        EXPECT_EQ(inbox.waiting_messages(), messages.size());
    }
}

TEST(Inbox, WhenFullRefusesOnlyWhatNoReceiveWants) {
    Inbox inbox(1000);
    int kept = 0;
    while (deliver_number(inbox, 0, 0, kept)) ++kept;
    EXPECT_EQ(kept, 8);

    NumberReceive other(1, 0, 0);
    inbox.post(other.request);
    EXPECT_TRUE(deliver_number(inbox, 1, 0, 77));
    NumberReceive first(0, 0, 0);
    inbox.post(first.request);
    EXPECT_EQ(first.number, 0);
    EXPECT_TRUE(deliver_number(inbox, 0, 0, kept));
}

TEST(Inbox, GivesBackTheMemoryOfABurst) {
    Inbox inbox;
    for (int i = 0; i < 100'000; ++i) ASSERT_TRUE(deliver_number(inbox, 0, 0, i));
    while (inbox.has_waiting()) {
        NumberReceive receive(0, 0, 0);
        ASSERT_TRUE(inbox.match_waiting(receive.request));
    }
    EXPECT_LE(inbox.memory_bytes(), size_t{512} << 10);
}

TEST(Inbox, KeepsADeadPeersWholeMessagesAndDropsTheRest) {
    Inbox inbox;
    Loopback carrier(inbox);
    NumberReceive waiting(1, 9, ~0U);
    inbox.post(waiting.request);
    ASSERT_TRUE(inbox.announce({1, 1, 1 << 20}, carrier, 0));
    ASSERT_TRUE(deliver_number(inbox, 1, 2, 42));
    inbox.abandon(1);
    EXPECT_EQ(waiting.request.code, Code::kPeerDead);

    NumberReceive late(1, 0, 0);
    EXPECT_TRUE(inbox.match_waiting(late.request));
    EXPECT_EQ(late.number, 42);
    EXPECT_FALSE(inbox.has_waiting());
}

}  // namespace
}  // namespace berth::transport
