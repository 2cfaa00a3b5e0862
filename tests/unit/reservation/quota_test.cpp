// Shares, promises and borrowing.
#include "tests/unit/reservation/node.hpp"

namespace berth {

TEST(Shares, TwoJobsOfHalfANodeGetHalfOfItsContextsEach) {
    TestNode node(make_topology(2, 8), {6});
    for (const uint32_t job : {1, 2}) {
        node.run_job(job, 8);
        EXPECT_EQ(contexts_of(node.grant(node.request(8))), 3);
    }
    EXPECT_THAT(node.holdings.jobs, testing::IsEmpty());
}

TEST(Shares, OneThatIsNotOpenKeepsNobodyWaiting) {
    TestNode node(make_topology(2, 8), {6});
    for (uint32_t job = 1; job <= 6; ++job) {
        node.run_job(job, 1);
        const Allowance allowance = allow(node.situation(), node.request(1));
        EXPECT_EQ(allowance.quota, 1);
        node.holdings.put(allowance.entry);
    }
    node.run_job(7, 8);
    EXPECT_EQ(contexts_of(node.grant(node.request(8))), 3);
}

TEST(Shares, OnlyAJobOfSeveralNodesIsSureOfOneContext) {
    TestNode node(make_topology(2, 16), {6});
    node.run_job(1, 2);
    EXPECT_EQ(allow(node.situation(), node.request(2)).quota, 1);
    node.job.several_nodes = false;
    EXPECT_EQ(allow(node.situation(), node.request(2)).quota, 0);
}

TEST(Shares, AnHfiWithNoActivePortCountsForNothing) {
    TestNode node(make_topology(2, 8), {4, 20});
    node.inventory.devices[1].active = false;
    node.run_job(1, 8);
    EXPECT_EQ(node.grant(node.request(8)).resources, on_hfi(2));
}

TEST(Borrowing, ALaunchThatCannotRunOnItsShareTakesTheLeastThatItCan) {
    for (const Borrow borrow : {Borrow::need, Borrow::yes}) {
        TestNode node(make_topology(2, 16), {6});
        node.policy.borrow = borrow;
        node.run_job(1, 10);
        const Plan plan = node.book(node.request(10));
        EXPECT_EQ(plan.quota, 1);
        EXPECT_EQ(contexts_of(plan.outcome.value()), 3);
    }
}

TEST(Borrowing, ASiteCanKeepEveryLaunchWithinItsShare) {
    TestNode node(make_topology(2, 16), {6});
    node.policy.borrow = Borrow::no;
    node.run_job(1, 10);
    const Refusal refusal = node.refusal(node.request(10));
    EXPECT_FALSE(refusal.busy);
    EXPECT_THAT(refusal.reason,
                testing::HasSubstr("the job may have 1 of its 6 (its share, with 10 of 32 cores)"));
}

TEST(Borrowing, OnlyYesLetsAPromiseBeAboveTheShare) {
    for (const auto& [borrow, promised] :
         {std::pair(Borrow::no, 0), {Borrow::need, 0}, {Borrow::yes, 5}}) {
        TestNode node(make_topology(2, 8), {8});
        node.policy.borrow = borrow;
        node.run_job(1, 4);
        EXPECT_EQ(node.promise(5), promised);
    }
}

TEST(Borrowing, WhatWasBorrowedGoesBackWithTheStep) {
    TestNode node(make_topology(2, 8), {8});
    node.run_job(1, 2);
    EXPECT_EQ(contexts_of(node.grant(node.exactly(7))), 7);
    node.end_step(0);
    EXPECT_THAT(node.holdings.held_by_job(), testing::IsEmpty());
}

TEST(Borrowing, UnderEnforceACountOfRanksRaisesNothing) {
    TestNode node(make_topology(2, 16), {6});
    node.policy.mode = Mode::enforce;
    node.run_job(1, 8);
    EXPECT_FALSE(node.refusal(node.request(9)).busy);
    EXPECT_EQ(contexts_of(node.grant(node.request(8))), 2);
}

TEST(Borrowing, TheSitesLimitsForAJobAndAUserStand) {
    TestNode node(make_topology(2, 16), {16});
    node.policy.max_per_job = 3;
    node.policy.max_per_user = 4;
    node.run_job(1, 8);
    EXPECT_THAT(node.refusal(node.exactly(4)).reason, testing::HasSubstr("max_per_job"));
    node.grant(node.exactly(3));
    node.job.id = 2;
    EXPECT_TRUE(node.refusal(node.exactly(2)).busy);
    EXPECT_EQ(contexts_of(node.grant(node.exactly(1))), 1);
}

TEST(Borrowing, QueuePairsFollowTheSameRules) {
    TestNode node(make_topology(2, 8), {});
    node.inventory.devices.push_back({.name = "mlx5_0", .qps = 16});
    node.run_job(1, 4);
    node.policy.borrow = Borrow::no;
    EXPECT_EQ(node.refusal(node.request(6)).limit, Limit::qps);
    node.policy.borrow = Borrow::need;
    EXPECT_EQ(total_of(node.grant(node.request(6)).resources.qps), 6);
    node.run_job(2, 8);
    EXPECT_EQ(total_of(node.grant(node.request(2)).resources.qps), 8);
    EXPECT_TRUE(node.refusal(node.request(3)).busy);
}

TEST(Promises, OneThatIsNotOpenIsKeptFromOthersAndIsThereForItsJob) {
    TestNode node(make_topology(2, 8), {6});
    node.run_job(1, 8);
    ASSERT_EQ(node.promise(3), 3);
    node.run_job(2, 8);
    EXPECT_TRUE(node.refusal(node.exactly(4)).busy);
    node.grant(node.exactly(3));
    node.run_job(1, 8);
    EXPECT_EQ(contexts_of(node.grant(node.request(8))), 3);
}

TEST(Promises, AJobThatAskedForAQuotaKeepsToIt) {
    TestNode node(make_topology(2, 8), {8});
    ASSERT_EQ(node.promise(2), 2);
    const Refusal refusal = node.refusal(node.request(9));
    EXPECT_FALSE(refusal.busy);
    EXPECT_THAT(refusal.reason, testing::HasSubstr("its --hfi-quota"));
}

TEST(Promises, OneGrowsAsRoomAppearsAndNeverShrinks) {
    TestNode node(make_topology(2, 8), {6});
    node.grant(node.exactly(5));
    node.run_job(2, 8);
    EXPECT_EQ(node.promise(3), 1);
    node.end_step(0);
    EXPECT_EQ(node.promise(3), 3);
    EXPECT_EQ(node.promise(1), 3);
}

TEST(Promises, AboveItsShareAJobIsPromisedAllOrNothing) {
    TestNode node(make_topology(2, 8), {8});
    node.policy.borrow = Borrow::yes;
    node.run_job(1, 4);
    EXPECT_EQ(node.promise(5), 5);
    node.run_job(2, 4);
    EXPECT_EQ(node.promise(5), 2);
}

TEST(Promises, TheGresIsOneWhateverTheJobsCores) {
    TestNode node(make_topology(2, 8), {8});
    node.policy.gres = "hfi";
    node.run_job(1, 1);
    node.job.gres = 5;
    EXPECT_EQ(node.book(node.request(1)).promise.quota, on_hfi(5));
    EXPECT_FALSE(node.refusal(node.exactly(6)).busy);
}

TEST(Promises, APortThatGoesDownTakesItsPartWithIt) {
    TestNode node(make_topology(2, 8), {4, 4});
    ASSERT_EQ(node.promise(8), 8);
    node.inventory.devices[1].active = false;
    EXPECT_EQ(allow(node.situation(), node.request(1)).entry.quota, on_hfi(4));
}

}  // namespace berth
