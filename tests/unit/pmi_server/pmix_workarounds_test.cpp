#include <gtest/gtest.h>
#include "pmi_server/wire/fence_replies.hpp"
#include "pmi_server/wire/pmix_faults.hpp"
#include "pmi_server/wire/pmix_framer.hpp"

namespace berth::pmi {
namespace {

TEST(PmixReleases, HaveTheFaultsThatTheirSourceShows) {
    const std::map<std::string, PmixFaults> releases = {
        {"OpenPMIx 4.2.2rc2 (PMIx Standard: 4.2, Stable ABI: 0.0)", {false, false, false, true}},
        {"OpenPMIx 4.2.3", {true, true, false, true}},
        {"OpenPMIx 5.0.11a1", {true, true, false, true}},
        {"OpenPMIx 6.0.0", {true, false, false, false}},
        {"OpenPMIx 6.1.0", {true, false, true, false}},
        {"OpenPMIx 7.0.0", {false, false, true, false}},
        {"OpenPMIx 5", {true, true, false, true}},
        {"", {true, true, false, true}}};
    for (const auto& [version, faults] : releases) EXPECT_EQ(faults_of(version), faults) << version;
}

TEST(PmixFraming, ARequestAndItsReplyHaveTheSameTag) {
    const std::string header("\0\0\0\1\0\0\1\2\0\0\0\1\0\0\0\0", 16);
    uint32_t requested = 0;
    EXPECT_TRUE(
        PmixFramer().feed(header + "x", [&](uint32_t tag, std::string_view) { requested = tag; }));
    EXPECT_EQ(requested, 258U);
    EXPECT_EQ(PmixFramer::tag_of(header), 258U);
    EXPECT_EQ(PmixFramer::tag_of(header.substr(1)), std::nullopt);
}

// The clients on sockets 3, 4 and 5 have each asked for the same fence, with the tag 1.
class FenceStatus : public testing::Test {
  protected:
    enum { kOk, kTimedOut, kRankLost, kUnreachable };
    static constexpr uint64_t kFence = 9;

    FenceStatus() {
        for (const int socket : {3, 4, 5}) replies.requested({socket, 1}, kFence, false);
    }

    FenceReplies replies{kTimedOut, kRankLost};
};

TEST_F(FenceStatus, TheHostsFailureReachesEveryRankInAnyOrder) {
    *replies.passed_to_host(kFence) = kUnreachable;
    EXPECT_EQ(replies.answer({5, 1}, kOk), kUnreachable);
    EXPECT_EQ(replies.answer({3, 1}, kUnreachable), kUnreachable);
    EXPECT_EQ(replies.answer({4, 1}, kOk), kUnreachable);
    EXPECT_FALSE(replies.is_open({4, 1}));
}

TEST_F(FenceStatus, AFailureTouchesNeitherOtherRequestsNorTheNextRound) {
    replies.requested({3, 2}, kFence + 1, false);
    *replies.passed_to_host(kFence + 1) = kOk;
    *replies.passed_to_host(kFence) = kUnreachable;
    EXPECT_EQ(replies.answer({3, 2}, kOk), kOk);
    EXPECT_EQ(replies.answer({3, 7}, kOk), kOk);
    replies.requested({6, 1}, kFence, false);
    *replies.passed_to_host(kFence) = kOk;
    EXPECT_EQ(replies.answer({6, 1}, kOk), kOk);
    EXPECT_EQ(replies.answer({4, 1}, kOk), kUnreachable);
}

TEST_F(FenceStatus, TheLibrarysOwnFailureStandsOverTheHostsSuccess) {
    *replies.passed_to_host(kFence) = kOk;
    EXPECT_EQ(replies.answer({3, 1}, kUnreachable), kUnreachable);
}

TEST_F(FenceStatus, OneRanksTimeoutFailsThoseAnsweredBeforeAndAfterIt) {
    replies.requested({6, 1}, kFence, true);
    for (const int socket : {3, 6, 4, 5}) EXPECT_EQ(replies.answer({socket, 1}, kOk), kTimedOut);
}

TEST_F(FenceStatus, ARankThatCameJustAfterATimeoutSucceedsInTheNextRound) {
    replies.requested({6, 1}, kFence, true);
    EXPECT_EQ(replies.answer({6, 1}, kTimedOut), kTimedOut);
    *replies.passed_to_host(kFence) = kOk;
    EXPECT_EQ(replies.answer({5, 1}, kOk), kOk);
}

TEST_F(FenceStatus, AFenceThatLostARankAndNeverReachedTheHostHasFailed) {
    replies.client_left(4);
    EXPECT_FALSE(replies.is_open({4, 1}));
    for (const int socket : {3, 5}) EXPECT_EQ(replies.answer({socket, 1}, kOk), kRankLost);
}

TEST_F(FenceStatus, ASuccessStandsIfNothingSpeaksAgainstIt) {
    EXPECT_EQ(replies.answer({3, 1}, kOk), kOk);
    replies.requested({6, 1}, std::nullopt, true);
    replies.client_left(7);
    EXPECT_EQ(replies.answer({6, 1}, kOk), kOk);
}

TEST_F(FenceStatus, OnlySoManyRequestsAreFollowed) {
    for (uint32_t tag = 0; tag < FenceReplies::kMaxOpen; ++tag)
        replies.requested({6, tag}, kFence, false);
    EXPECT_TRUE(replies.is_open({6, FenceReplies::kMaxOpen - 4}));
    EXPECT_FALSE(replies.is_open({6, FenceReplies::kMaxOpen - 3}));
}

}  // namespace
}  // namespace berth::pmi
