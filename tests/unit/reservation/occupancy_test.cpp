#include "tests/unit/reservation/node.hpp"

namespace berth {

class OccupancyTest : public testing::Test {
  protected:
    // A child of `ancestor` opens a context without a word.
    void open_under(pid_t ancestor, uid_t uid = 5) {
        --node.inventory.devices[0].free;
        node.users.push_back({uid, 0, {ancestor, 900 + static_cast<pid_t>(node.users.size())}});
    }
    int outside() const { return total_of(node.situation().occupancy.outside); }
    int left_for(uint32_t job) {
        node.run_job(job, 8);
        return allow(node.situation(), node.request(1)).now.most;
    }
    std::set<uid_t> in_doubt() const {
        return users_in_doubt(node.inventory.devices, node.holdings);
    }

    TestNode node{make_topology(1, 8), {8}};
    StepEntry step{.job = 1, .uid = 5, .group = 10, .tasks = {{11, 1}}, .grant = on_hfi(2)};
    JobEntry promise{.job = 2, .uid = 5, .quota = on_hfi(3), .asked = 3, .processes = {{20, 1}}};
};

TEST_F(OccupancyTest, NoProcessIsLookedAtWhileTheLedgerAccountsForAllThatIsOpen) {
    step.opened = true;
    node.holdings = {{promise}, {step}};
    open_under(11);
    open_under(11);
    EXPECT_THAT(in_doubt(), testing::IsEmpty());
    EXPECT_EQ(outside(), 0);
    open_under(20);
    EXPECT_THAT(in_doubt(), testing::ElementsAre(5));
}

TEST_F(OccupancyTest, WhatIsOpenWithNothingInTheLedgerIsOutsideIt) {
    open_under(99);
    EXPECT_THAT(in_doubt(), testing::IsEmpty());
    EXPECT_EQ(outside(), 1);
    EXPECT_EQ(left_for(3), 7);
}

TEST_F(OccupancyTest, AGrantThatWasOpenedRoundTheHookCountsOnce) {
    node.holdings.put(step);
    open_under(11);
    open_under(step.group);
    EXPECT_EQ(left_for(3), 6);
    open_under(11);
    EXPECT_EQ(std::pair(outside(), left_for(3)), std::pair(1, 5));
}

TEST_F(OccupancyTest, AStrangersContextIsNotTakenForAnUnopenedGrant) {
    node.holdings.put(step);
    open_under(99);
    EXPECT_EQ(std::pair(outside(), left_for(3)), std::pair(1, 5));
}

TEST_F(OccupancyTest, WhatAJobOpensUnderItsPromiseComesOutOfThePromise) {
    node.holdings.put(promise);
    open_under(20);
    open_under(20);
    EXPECT_EQ(outside(), 0);
    EXPECT_EQ(left_for(2), 1);
    EXPECT_EQ(left_for(3), 5);
}

TEST_F(OccupancyTest, APromiseThatNamesNoProcessesCoversAnyOfItsUsers) {
    promise.processes.clear();
    node.holdings.put(promise);
    open_under(99);
    open_under(98, 6);
    EXPECT_EQ(total_of(node.situation().occupancy.in_promise.at(2)), 1);
    EXPECT_EQ(outside(), 1);
}

TEST_F(OccupancyTest, OneContextIsNotTakenForThoseOfTwoPromisesThatNameNoProcesses) {
    promise.processes.clear();
    node.holdings.put(promise);
    promise.job = 4;
    node.holdings.put(promise);
    open_under(99);
    open_under(98, 6);
    EXPECT_EQ(std::pair(outside(), left_for(3)), std::pair(1, 1));
}

TEST_F(OccupancyTest, WhatIsOpenOutsideComesOutOfKeepFreeFirst) {
    node.policy.keep_free = 2;
    for (const int left : {6, 6, 5}) {
        open_under(99);
        EXPECT_EQ(left_for(3), left);
    }
}

}  // namespace berth
