// Waits are bounded and fair, for declared steps and launches alike.
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {

TEST(Waiting, ALaunchHoldsNothingSaysWhyOnceAndStartsWhenTheHolderEnds) {
    SimulatedNode node;
    SimulatedStep& holder = node.occupy(5);
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.open(batch.mpirun(8));
    node.pass(10s);
    EXPECT_THAT(ranks, Each(Waits()));
    for (const Rank* rank : ranks) EXPECT_EQ(rank->answer.wait_seconds, 300);
    EXPECT_EQ(batch.in_ledger(), Resources{});
    holder.end();
    node.wake();
    EXPECT_THAT(ranks, Each(IsOpen()));
    EXPECT_THAT(batch.said, ElementsAre(testing::AllOf(HasSubstr("waits up to 300 s"),
                                                       HasSubstr("Job 900 holds 5"))));
    EXPECT_GE(node.log.at(0).waited_ms, 10'000);
}

TEST(Waiting, ALaunchIsRefusedAsBusyWhenItsTimeIsUp) {
    SimulatedNode node;
    node.occupy(6);
    SimulatedStep& batch = node.start({.options = {{"berth-wait", "5"}}});
    const Rank* rank = batch.open(batch.mpirun(1))[0];
    node.pass(4999ms);
    EXPECT_THAT(rank, Waits());
    node.pass(1ms);
    EXPECT_THAT(rank, ExitsWith(75));
    EXPECT_THAT(batch.said, testing::Contains(HasSubstr("refused after 5 s")));
    EXPECT_THAT(node.ledger->read().steps, testing::SizeIs(1));
}

TEST(Waiting, ALaunchPassesMaxShareOnlyOnceItCanWaitNoLonger) {
    SimulatedNode node;
    node.policy = {"wait=5"};
    node.occupy(5);
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.open(batch.mpirun(8));
    EXPECT_THAT(ranks, Each(Waits()));
    node.pass(6s);
    EXPECT_THAT(ranks, Each(IsOpen()));
    EXPECT_EQ(batch.in_use(), on_hfi(1));
}

TEST(Waiting, ALaterSmallLaunchDoesNotPassALargeOne) {
    SimulatedNode node;
    SimulatedStep& holder = node.occupy(4);
    SimulatedStep& large = node.start({.job = 1});
    SimulatedStep& small = node.start({.job = 2});
    const Ranks first = large.open(large.mpirun(24));
    node.pass(1s);
    const Ranks second = small.open(small.mpirun(1));
    holder.end();
    node.pass(1s);
    EXPECT_THAT(first, Each(IsOpen()));
    EXPECT_THAT(second, Each(Waits()));
    large.end();
    node.pass(1s);
    EXPECT_THAT(second, Each(IsOpen()));
}

TEST(Waiting, ALaterLaunchStartsAtOnceOnWhatTheWaiterWillNotNeed) {
    SimulatedNode node;
    node.occupy(4);
    SimulatedStep& large = node.start({.job = 1});
    EXPECT_THAT(large.open(large.mpirun(16)), Each(Waits()));
    node.pass(1s);
    SimulatedStep& small = node.start({.job = 2});
    EXPECT_THAT(small.open(small.mpirun(1)), Each(IsOpen()));
}

TEST(Waiting, DeclaredStepsAreServedInTheOrderTheyCameWhoeverLooksFirst) {
    SimulatedNode node;
    SimulatedStep& holder = node.occupy(6);
    node.pass(1s);
    SimulatedStep& first = node.occupy(4);
    node.pass(1s);
    SimulatedStep& second = node.occupy(4);
    holder.end();
    EXPECT_FALSE(second.booking.would_fit(make_request(second.step, second.tasks)));
    EXPECT_TRUE(first.booking.would_fit(make_request(first.step, first.tasks)));
    second.start_tasks();
    first.start_tasks();
    EXPECT_EQ(first.state, State::running);
    EXPECT_EQ(second.state, State::waiting);
}

TEST(Waiting, ALaunchWhoseRanksEndGivesUpItsPlace) {
    SimulatedNode node;
    node.occupy(4);
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.open(batch.mpirun(24));
    node.pass(1s);
    SimulatedStep& behind = node.occupy(2);
    EXPECT_EQ(behind.state, State::waiting);
    batch.kill(ranks);
    behind.start_tasks();
    EXPECT_EQ(behind.state, State::running);
    EXPECT_THAT(node.outcomes_of(1), ElementsAre(StepOutcome::cancelled));
}

TEST(Waiting, ALaunchKeepsItsPlaceWhenTheRankThatAskedFirstEnds) {
    SimulatedNode node;
    node.occupy(4);
    SimulatedStep& batch = node.start({});
    batch.kill({batch.open(batch.mpirun(24))[0]});
    node.pass(1s);
    EXPECT_EQ(node.occupy(2).state, State::waiting);
}

TEST(Waiting, ALaunchWhoseClaimCannotBeStoredGivesUpItsPlaceAndHoldsNothing) {
    SimulatedNode node;
    SimulatedStep& holder = node.occupy(6);
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.open(batch.mpirun(8));
    holder.end();
    node.is_full = true;
    node.wake();
    node.is_full = false;
    EXPECT_THAT(ranks, Each(IsOpen()));
    node.pass(1s);
    EXPECT_TRUE(node.ledger->is_empty());
}

TEST(Waiting, AStepThatWaitsForAnotherNodeGivesBackItsGrantAndKeepsNobodyOutHere) {
    SimulatedNode node;
    SimulatedStep& step = node.occupy(6);
    step.booking.wait();
    node.pass(1s);
    EXPECT_FALSE(step.booking.grant());
    EXPECT_EQ(node.occupy(6).state, State::running);
}

TEST(Waiting, AJobUsesItsPromiseAtOnceWhoeverWaits) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.options = {{"hfi-quota", "3"}}});
    node.occupy(2);
    EXPECT_EQ(node.occupy(3).state, State::waiting);
    node.pass(1s);
    EXPECT_THAT(batch.open(batch.mpirun(8)), Each(IsOpen()));
    EXPECT_EQ(batch.in_use(), on_hfi(3));
}

}  // namespace berth::keeper
