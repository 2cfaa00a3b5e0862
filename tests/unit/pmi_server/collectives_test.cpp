#include "pmi_server/protocol/collectives.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace berth::pmi {
namespace {

// Members whose messages are delivered in a random order.
class Crowd : public testing::Test {
  protected:
    static constexpr int kMembers = 100;

    Crowd() {
        for (int member = 0; member < kMembers; ++member) {
            everyone.push_back({1, member});
            mailboxes.emplace_back(everyone.back(), [this](const Header& header, Message message) {
                in_flight.emplace_back(header.to.member, std::move(message));
            });
            members.emplace_back(mailboxes.back());
        }
    }

    void enter(int member, uint64_t key, const std::vector<Address>& group, Reply share) {
        members[member].enter(key, group, std::move(share), [=, this](Reply reply) {
            std::sort(reply.bytes.begin(), reply.bytes.end());
            results[{key, member}].push_back(reply.ok() ? reply.bytes
                                                        : std::string(describe(reply.status)));
        });
    }

    void deliver(size_t at_most = SIZE_MAX) {
        for (; at_most > 0 && !in_flight.empty(); --at_most) {
            std::swap(in_flight[random() % in_flight.size()], in_flight.back());
            const auto next = std::move(in_flight.back());
            in_flight.pop_back();
            ASSERT_TRUE(mailboxes[next.first].deliver(next.second));
        }
    }

    using Texts = std::vector<std::string>;
    std::mt19937 random{1};
    std::vector<Address> everyone;
    std::deque<Mailbox> mailboxes;
    std::deque<Collectives> members;
    std::vector<std::pair<int, Message>> in_flight;
    std::map<std::pair<uint64_t, int>, Texts> results;
};

TEST_F(Crowd, EveryoneGetsEveryonesDataOfEachRoundWhateverTheOrder) {
    std::vector<Address> order = everyone;
    std::string all;
    for (int member = 0; member < kMembers; ++member) all += static_cast<char>(member);
    for (int round = 0; round < 3; ++round) {
        std::shuffle(order.begin(), order.end(), random);
        for (const Address& next : order) {
            EXPECT_EQ((results[{7, next.member}].size()), static_cast<size_t>(round));
            enter(next.member, 7, everyone, {Status::ok, {static_cast<char>(next.member)}});
            deliver(random() % 3);
        }
        deliver();
    }
    for (int member = 0; member < kMembers; ++member)
        EXPECT_EQ((results[{7, member}]), Texts(3, all));
}

TEST_F(Crowd, GroupsThatOverlapDoNotMix) {
    for (const int member : {3, 50}) enter(member, 1, {{1, 3}, {1, 50}}, {Status::ok, "a"});
    for (const int member : {99, 50}) enter(member, 2, {{1, 50}, {1, 99}}, {Status::ok, "b"});
    deliver();
    EXPECT_EQ((results[{1, 50}]), Texts{"aa"});
    EXPECT_EQ((results[{2, 50}]), Texts{"bb"});
}

TEST_F(Crowd, OneFailureIsEveryones) {
    for (int member = 0; member < kMembers; ++member) {
        enter(member, 1, everyone, {member == 90 ? Status::peer_ended : Status::ok, "x"});
    }
    deliver();
    EXPECT_EQ((results[{1, 20}]), Texts{"a peer has ended"});
}

TEST_F(Crowd, AnAbandonedRoundIsTakenUpAgainAndNotCountedTwice) {
    const std::vector<Address> pair{{1, 0}, {1, 1}};
    enter(1, 1, pair, {Status::ok, "b"});
    members[1].abandon({1, 0}, Status::timeout);
    enter(1, 1, pair, {Status::ok, "b"});
    enter(0, 1, pair, {Status::ok, "a"});
    deliver();
    EXPECT_EQ((results[{1, 1}]), (Texts{"timed out", "ab"}));
    EXPECT_EQ(members[0].next_round(1), members[1].next_round(1));
}

TEST_F(Crowd, AnAbandonedRoundThatCompletesMeanwhileAnswersTheNextTry) {
    const std::vector<Address> pair{{1, 0}, {1, 1}};
    enter(1, 1, pair, {Status::ok, "b"});
    members[1].abandon({1, 0}, Status::timeout);
    enter(0, 1, pair, {Status::ok, "a"});
    deliver();
    enter(1, 1, pair, {Status::ok, "b"});
    EXPECT_EQ((results[{1, 1}]), (Texts{"timed out", "ab"}));
    EXPECT_EQ(members[0].next_round(1), members[1].next_round(1));
}

TEST_F(Crowd, AMemberOutsideTheGroupIsRefused) {
    enter(5, 1, {{1, 0}}, {});
    EXPECT_EQ((results[{1, 5}]), Texts{"invalid request"});
}

}  // namespace
}  // namespace berth::pmi
