#include "tests/unit/reservation/node.hpp"

namespace berth {

class QueueTest : public testing::Test {
  protected:
    // Whether a step of `job` that first asked at `ms` starts now. Its number is `ms`.
    bool starts(uint32_t job, uint32_t ms, int contexts) {
        node.run_job(job, 16);
        node.next_step = ms;
        StepRequest request = node.exactly(contexts);
        request.queued_ms = ms;
        return node.book(request).outcome.has_value();
    }

    TestNode node{make_topology(2, 8), {6}};
};

TEST_F(QueueTest, SmallStepsThatKeepComingCannotStarveALargeOne) {
    ASSERT_TRUE(starts(1, 1, 1));
    ASSERT_FALSE(starts(2, 2, 6));
    for (uint32_t ms = 3; ms < 10; ++ms) EXPECT_FALSE(starts(1, ms, 1));
    node.end_step(1);
    EXPECT_FALSE(starts(1, 3, 1));
    EXPECT_TRUE(starts(2, 2, 6));
}

TEST_F(QueueTest, WaitersAreServedInTheOrderInWhichTheyAsked) {
    ASSERT_TRUE(starts(1, 1, 6));
    for (const uint32_t ms : {4, 2, 3}) ASSERT_FALSE(starts(ms, ms, 4));
    for (const uint32_t next : {2, 3, 4}) {
        node.end_step(next - 1);
        for (uint32_t ms = 4; ms >= next; --ms) EXPECT_EQ(starts(ms, ms, 4), ms == next) << ms;
    }
}

TEST_F(QueueTest, WhatAWaiterWillNotNeedDoesNotStandIdle) {
    ASSERT_TRUE(starts(1, 1, 3));
    ASSERT_FALSE(starts(2, 2, 4));
    EXPECT_TRUE(starts(3, 3, 2));
    EXPECT_FALSE(starts(4, 4, 1));
    node.end_step(1);
    EXPECT_TRUE(starts(2, 2, 4));
}

TEST_F(QueueTest, AWaiterThatNeedsWhatASuspendedJobHasKeepsNobodyOut) {
    ASSERT_TRUE(starts(1, 1, 3));
    ASSERT_FALSE(starts(2, 2, 6));
    node.suspended_job = 1;
    EXPECT_TRUE(starts(3, 3, 3));
}

TEST_F(QueueTest, AWaiterAsksOnlyForTheLeastThatItCanStartOn) {
    ASSERT_TRUE(starts(1, 1, 6));
    EXPECT_EQ(node.refusal(node.request(8)).wants, on_hfi(2));
}

TEST_F(QueueTest, OneThatWaitsForAnotherJobsPromiseHoldsNobodyUp) {
    ASSERT_EQ(node.promise(3), 3);
    ASSERT_FALSE(starts(2, 2, 4));
    EXPECT_TRUE(starts(3, 3, 3));
}

TEST_F(QueueTest, OneThatWaitsForWhatIsOpenOutsideBerthHoldsNobodyUp) {
    node.inventory.devices[0].free = 3;
    ASSERT_FALSE(starts(2, 2, 4));
    EXPECT_TRUE(starts(3, 3, 3));
}

TEST_F(QueueTest, AJobUsesItsPromiseWhoeverWaits) {
    ASSERT_EQ(node.promise(2), 2);
    ASSERT_TRUE(starts(2, 2, 1));
    ASSERT_FALSE(starts(3, 3, 4));
    EXPECT_TRUE(starts(1, 4, 2));
}

TEST_F(QueueTest, ALaterPromiseDoesNotTakeWhatAWaiterNeeds) {
    ASSERT_TRUE(starts(1, 1, 2));
    ASSERT_FALSE(starts(2, 2, 5));
    node.run_job(3, 16);
    EXPECT_EQ(node.promise(3), 1);
}

TEST_F(QueueTest, TheStepsOfOneJobTakeTurnsWithinItsPromise) {
    ASSERT_EQ(node.promise(3), 3);
    ASSERT_TRUE(starts(1, 1, 1));
    ASSERT_FALSE(starts(1, 2, 3));
    EXPECT_FALSE(starts(1, 3, 1));
    EXPECT_TRUE(starts(2, 4, 3));
    node.end_step(1);
    EXPECT_TRUE(starts(1, 2, 3));
}

TEST_F(QueueTest, AWaiterForContextsKeepsNobodyFromOtherKinds) {
    ASSERT_TRUE(starts(1, 1, 1));
    ASSERT_FALSE(starts(2, 2, 6));
    node.inventory.devices.push_back({.name = "mlx5_0", .qps = 8});
    StepRequest request = node.request(8);
    request.asking = Asking::qps;
    EXPECT_EQ(total_of(node.grant(request).resources.qps), 8);
}

}  // namespace berth
