// Launches that claim as they open. The node has 6 contexts, and a job's share is 3.
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {

TEST(Launches, TheFirstRankClaimsTheSharesWorthForAllAndNothingIsSaid) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.mpirun(8);
    batch.open({ranks[0]});
    EXPECT_EQ(batch.in_ledger(), on_hfi(3));
    EXPECT_THAT(batch.open({ranks.begin() + 1, ranks.end()}), Each(IsOpen()));
    EXPECT_EQ(batch.in_use(), on_hfi(3));
    EXPECT_EQ(batch.transactions, 1);
    EXPECT_THAT(batch.said, IsEmpty());
    EXPECT_THAT(node.outcomes_of(1), ElementsAre(StepOutcome::claimed));
}

TEST(Launches, OneThatCannotRunOnItsShareTakesTheLeastThatItCanRunOn) {
    SimulatedNode node;
    node.start({.job = 2});
    SimulatedStep& batch = node.start({});
    EXPECT_THAT(batch.open(batch.mpirun(16)), Each(IsOpen()));
    EXPECT_EQ(batch.in_use(), on_hfi(4));
}

TEST(Launches, TwoSideBySideDivideTheShareAndEndApart) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.cores = 16});
    const Ranks first = batch.open(batch.mpirun(8));
    const Ranks second = batch.open(batch.mpirun(8));
    EXPECT_EQ(batch.in_use(), on_hfi(6));
    batch.kill(first);
    EXPECT_EQ(batch.in_ledger(), on_hfi(3));
    batch.kill(second);
    EXPECT_TRUE(node.ledger->is_empty());
}

TEST(Launches, TwoWithOneKeyDoNotShareEachOthersContexts) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.cores = 16});
    for (const Ranks& ranks : {batch.mpirun(8), batch.mpirun(8)}) {
        for (Rank* rank : ranks) rank->key = 1;
        batch.open(ranks);
    }
    EXPECT_EQ(batch.in_use(), on_hfi(6));
    for (const Rank& rank : batch.ranks) EXPECT_LE(rank.endpoints.at(0).sharers, 4);
}

TEST(Launches, AClaimGoesBackWhenItsEndpointsCloseAndIsTakenAgainWhenTheyOpen) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.open(batch.mpirun(8));
    for (Rank* rank : ranks) batch.close(*rank);
    EXPECT_EQ(node.contexts_held(), 0);
    batch.open(ranks);
    EXPECT_EQ(batch.in_ledger(), on_hfi(3));
}

TEST(Launches, AClaimOutlivesTheRankThatMadeIt) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.open(batch.mpirun(8));
    node.pass(1s);
    batch.kill_keeper();
    batch.kill({ranks[0]});
    EXPECT_EQ(batch.in_ledger(), on_hfi(3));
}

TEST(Launches, AClaimStaysWhenLibpsm2RefusesASecondEndpoint) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    Rank& rank = *batch.open(batch.open(batch.mpirun(1)))[0];
    batch.close(rank);
    EXPECT_EQ(batch.in_ledger(), on_hfi(1));
    batch.close(rank);
    EXPECT_EQ(batch.in_ledger(), Resources{});
}

TEST(Launches, AClaimThatTheLedgerDroppedDoesNotComeBackOverAnothersGrant) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.cores = 1});
    const Ranks ranks = batch.mpirun(8);
    batch.open({ranks[0]});
    batch.die(*ranks[0]);
    node.occupy(5);
    batch.open({ranks.begin() + 1, ranks.end()});
    EXPECT_LE(node.contexts_held(), 6);
}

TEST(Launches, SeatsThatNobodyTakesGoBackAfterThirtySeconds) {
    SimulatedNode node;
    SimulatedStep& step = node.start({.step = 0, .tasks = 3});
    step.open({step.tasks_as_ranks()[0]});
    EXPECT_EQ(node.contexts_held(), 3);
    node.pass(kLapseAfter);
    EXPECT_EQ(node.contexts_held(), 1);
}

TEST(Launches, TasksWithKeysOfTheirOwnHoldOnlyWhatEachOpens) {
    SimulatedNode node;
    SimulatedStep& farm = node.start({.step = 0, .tasks = 5});
    const Ranks ranks = farm.tasks_as_ranks();
    for (Rank* rank : ranks) rank->key = rank->connection;
    EXPECT_THAT(farm.open(ranks), Each(IsOpen()));
    EXPECT_EQ(farm.in_ledger(), on_hfi(5));
}

TEST(Launches, ARankGetsTheHfiThatIsNearestToWhereMpirunBoundIt) {
    SimulatedNode node({4, 4});
    SimulatedStep& batch =
        node.start({.cores = 16, .environment = {{"SLURM_TASKS_PER_NODE", "3(x2)"}}});
    const Ranks ranks = batch.mpirun(3);
    for (Rank* rank : ranks) rank->claimant.mask = {12};
    batch.open(ranks);
    EXPECT_EQ(batch.in_use().contexts, (Amounts{{"hfi1_1", 3}}));
}

TEST(Launches, ContextsThatAreOpenOutsideBerthAreNotGivenOut) {
    SimulatedNode node;
    node.open_outside = on_hfi(4).contexts;
    SimulatedStep& batch = node.start({});
    batch.open(batch.mpirun(8));
    EXPECT_EQ(batch.in_use(), on_hfi(2));
}

TEST(Launches, SharingPassesMaxShareWithOneWarningOnlyIfNothingElseWouldRun) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.cores = 16});
    EXPECT_THAT(batch.open(batch.mpirun(30)), Each(IsOpen()));
    EXPECT_THAT(batch.said, ElementsAre(HasSubstr("5 ranks on a context is above max_share=4")));
}

TEST(Launches, OneThatCanNeverFitSaysSoOnceAndTheOthersExitAfterTheSpeaker) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({.cores = 16});
    const Ranks ranks = batch.open(batch.mpirun(49));
    const Ranks others(ranks.begin() + 1, ranks.end());
    EXPECT_THAT(ranks[0], ExitsWith(69));
    EXPECT_THAT(others, Each(Waits()));
    batch.kill({ranks[0]});
    EXPECT_THAT(others, Each(ExitsWith(69)));
    EXPECT_THAT(batch.said, ElementsAre(HasSubstr("an mpirun in step 1.batch refused: n0 hfi1_0"),
                                        HasSubstr("try at most 24 ranks on n0")));
    EXPECT_THAT(node.outcomes_of(1), ElementsAre(StepOutcome::never));
    EXPECT_TRUE(node.ledger->is_empty());
    EXPECT_THAT(batch.open(batch.mpirun(8)), Each(IsOpen()));
}

TEST(Launches, ARefusalEndsAStepOnlyIfItsRanksElsewhereWouldWaitForThese) {
    for (const char* mpi_type : {"pmix", "none"}) {
        SimulatedNode node;
        SimulatedStep& step =
            node.start({.step = 0, .tasks = 49, .environment = {{"SLURM_MPI_TYPE", mpi_type}}});
        step.kill(step.open({step.tasks_as_ranks()[0]}));
        EXPECT_EQ(step.was_killed, mpi_type == std::string("pmix"));
    }
}

TEST(Launches, OneThatIsAllOnAFullNodeUsesSharedMemoryAtOnce) {
    SimulatedNode node;
    node.occupy(6);
    SimulatedStep& batch = node.start({.nodes = 1});
    EXPECT_THAT(batch.open(batch.mpirun(8)), Each(IsOpen()));
    EXPECT_EQ(batch.in_use(), Resources{});
}

TEST(Launches, AFurtherEndpointIsClaimedIfItIsFreeAndFailsWithoutWaitingIfNot) {
    SimulatedNode node;
    node.occupy(4);
    SimulatedStep& batch = node.start({});
    const Ranks rank = batch.open(batch.open(batch.mpirun(1, {{"PSM2_MULTI_EP", "1"}})));
    EXPECT_EQ(batch.in_ledger(), on_hfi(2));
    EXPECT_TRUE(batch.open(rank)[0]->answer.fails);
    EXPECT_THAT(batch.said, ElementsAre(HasSubstr("endpoint number 3")));
}

TEST(Launches, LibfabricGetsSeveralEndpointsOnlyWhereTheRanksWouldNotShare) {
    for (const auto& [tasks, multi_ep] : {std::pair(3, "1"), {8, "0"}}) {
        SimulatedNode node;
        SimulatedStep& step = node.start({.step = 0, .tasks = tasks});
        for (Rank* rank : step.tasks_as_ranks()) {
            step.ask(*rank, BERTH_CALL_INIT, BERTH_CALLER_LIBFABRIC);
            EXPECT_EQ(rank->environment.at("PSM2_MULTI_EP"), multi_ep);
        }
    }
}

TEST(Launches, AProgramOfLibfabricsThatIsNoMpiKeepsItsEndpointsWhileContextsAreIdle) {
    for (const bool declared : {false, true}) {
        for (const auto& [taken, multi_ep] : {std::pair(1, "1"), {2, "0"}}) {
            SimulatedNode node;
            node.occupy(taken);
            SimulatedStep& step = node.start({.step = 0, .tasks = 5, .chose_mpi = declared});
            Rank& rank = *step.tasks_as_ranks()[0];
            rank.environment[BERTH_FIELD_UNKNOWN] = "1";
            step.ask(rank, BERTH_CALL_INIT, BERTH_CALLER_LIBFABRIC);
            EXPECT_EQ(rank.environment.at("PSM2_MULTI_EP"), multi_ep) << declared;
            EXPECT_THAT(step.said, IsEmpty());
        }
    }
}

TEST(Launches, LibfabricOnAFullNodeWaitsAndDoesNotFallBackToSharedMemory) {
    SimulatedNode node;
    node.occupy(6);
    SimulatedStep& batch = node.start({.nodes = 1});
    Rank* rank = batch.mpirun(8)[0];
    batch.ask(*rank, BERTH_CALL_OPEN, BERTH_CALLER_LIBFABRIC);
    EXPECT_THAT(rank, Waits());
}

TEST(Launches, OneTaskOfTooManyOpensAloneAndASecondWithItsKeyIsRefused) {
    SimulatedNode node;
    SimulatedStep& step = node.start({.step = 0, .tasks = 49});
    const Ranks ranks = step.tasks_as_ranks();
    for (Rank* rank : ranks) rank->environment[BERTH_FIELD_UNKNOWN] = "1";
    EXPECT_THAT(step.open({ranks[0]}), Each(IsOpen()));
    EXPECT_EQ(step.in_ledger(), on_hfi(1));
    EXPECT_THAT(step.open({ranks[1]}), Each(ExitsWith(69)));
}

TEST(Launches, AUsersOwnCapIsNotRaisedToKeepToMaxShare) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    const Ranks ranks = batch.open(batch.mpirun(5, {{"PSM2_MAX_CONTEXTS_PER_JOB", "1"}}));
    EXPECT_THAT(ranks, Each(IsOpen()));
    EXPECT_EQ(batch.in_use(), on_hfi(1));
}

TEST(Launches, ACapThatMpirunForwardedFromAnotherNodeIsNotTheUsers) {
    Edits forwarded{{{"PSM2_MAX_CONTEXTS_PER_JOB", "2"}}};
    mark_for_forwarding(forwarded);
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    batch.open(batch.mpirun(8, forwarded.set));
    EXPECT_EQ(batch.in_use(), on_hfi(3));
}

TEST(Launches, FalseCountsOfRanksPlanOnlySoManySeats) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    for (int launch = 0; launch < 5; ++launch) {
        Rank* rank = batch.mpirun(1)[0];
        rank->environment["OMPI_COMM_WORLD_LOCAL_SIZE"] = std::to_string(kMaxClaimRanks);
        batch.open({rank});
    }
    EXPECT_EQ(std::ssize(node.outcomes_of(1)), kMaxRanksInLaunches / kMaxClaimRanks);
}

TEST(Launches, OpenMpisOfiBtlIsKeptFromARanksOnlyEndpoint) {
    SimulatedNode node;
    SimulatedStep& batch = node.start({});
    Rank& rank = *batch.mpirun(8)[0];
    batch.ask(rank, BERTH_CALL_OPEN, BERTH_CALLER_OFI_BTL);
    EXPECT_TRUE(rank.answer.fails);
    EXPECT_THAT(batch.open({&rank}), Each(IsOpen()));
}

TEST(Launches, LibberthClaimsQueuePairsAndNoContext) {
    SimulatedNode node;
    node.add_verbs_device(80);
    SimulatedStep& batch = node.start({});
    for (Rank* rank : batch.mpirun(8)) {
        batch.ask(*rank, BERTH_CALL_LIBRARY);
        EXPECT_EQ(rank->budget.qps, 5);
    }
    EXPECT_EQ(batch.in_ledger(), (Resources{.qps = {{"rxe0", 40}}}));
}

TEST(Launches, AfterAFaultTheRanksGoOnUnderTheirVariablesAndItIsLoggedOnce) {
    for (const auto fault : {&SimulatedNode::is_unreadable, &SimulatedNode::is_full}) {
        SimulatedNode node;
        SimulatedStep& batch = node.start({});
        node.*fault = true;
        for (const Rank* rank : batch.open(batch.mpirun(8))) {
            EXPECT_THAT(rank, IsOpen());
            EXPECT_THAT(rank->answer.edits.set, IsEmpty());
        }
        EXPECT_THAT(node.outcomes_of(1), ElementsAre(StepOutcome::unmanaged));
    }
}

TEST(Launches, AfterAFaultLibberthStillHasOneQueuePair) {
    SimulatedNode node;
    node.add_verbs_device(80);
    SimulatedStep& batch = node.start({});
    node.is_unreadable = true;
    for (Rank* rank : batch.mpirun(8)) {
        batch.ask(*rank, BERTH_CALL_LIBRARY);
        EXPECT_EQ(lookup(rank->answer.edits.set, "BERTH_RANK_QPS"), "1");
        EXPECT_EQ(lookup(rank->answer.edits.set, "BERTH_RANK_VERBS_DEVICE"), "rxe0");
    }
    EXPECT_THAT(node.outcomes_of(1), ElementsAre(StepOutcome::unmanaged));
}

TEST(Lending, ADeclaredStepsOwnRanksOpenItsGrantWithoutWaitingForTheLedger) {
    SimulatedNode node;
    SimulatedStep& step = node.start(mpi_step(1));
    step.transactions = 0;
    EXPECT_THAT(step.open(step.tasks_as_ranks()), Each(IsOpen()));
    EXPECT_EQ(step.transactions, 0);
    EXPECT_EQ(step.in_use(), on_hfi(3));
    node.pass(1s);
    EXPECT_TRUE(node.ledger->read().steps.at(0).opened);
}

TEST(Lending, AnMpirunInADeclaredStepRunsOnItsGrantThoughTheNodeIsFull) {
    SimulatedNode node;
    node.occupy(3);
    SimulatedStep& step = node.start(mpi_step(1));
    for (int run = 0; run < 2; ++run) {
        const Ranks ranks = step.open(step.mpirun(8));
        EXPECT_THAT(ranks, Each(IsOpen()));
        node.pass(kLapseAfter);
        EXPECT_EQ(step.in_ledger(), on_hfi(3));
        step.kill(ranks);
    }
}

TEST(Lending, OnlyWhatTheGrantCannotLendIsClaimed) {
    SimulatedNode node;
    SimulatedStep& step = node.start(mpi_step(1));
    const Ranks ranks = step.open(step.mpirun(16));
    EXPECT_EQ(node.ledger->read().claimed(), on_hfi(1));
    step.kill(ranks);
    EXPECT_EQ(step.in_ledger(), on_hfi(3));
}

TEST(Lending, GrantedRanksThatTurnSharingOffClaimTheRestOrAreOverridden) {
    for (const auto& [taken, in_use] : {std::pair(1, 5), {3, 3}}) {
        SimulatedNode node;
        node.occupy(taken);
        SimulatedStep& step = node.start(mpi_step(1, 5));
        const Ranks ranks = step.tasks_as_ranks();
        for (Rank* rank : ranks) {
            rank->environment["PSM2_MULTI_EP"] = "1";
            step.ask(*rank, BERTH_CALL_INIT);
        }
        EXPECT_THAT(step.open(ranks), Each(IsOpen()));
        EXPECT_EQ(step.in_use(), on_hfi(in_use));
        EXPECT_EQ(step.in_ledger(), on_hfi(in_use));
    }
}

TEST(Lending, AGrantedRankWithAnotherKeyCannotShareAndSoClaims) {
    SimulatedNode node;
    SimulatedStep& step = node.start({.step = 0, .tasks = 2, .options = {{"hfi-contexts", "1"}}});
    const Ranks ranks = step.tasks_as_ranks();
    ++ranks[1]->key;
    EXPECT_THAT(step.open(ranks), Each(IsOpen()));
    EXPECT_EQ(step.in_ledger(), on_hfi(2));
}

TEST(Lending, NothingIsLentTwice) {
    SimulatedNode node;
    node.occupy(3);
    SimulatedStep& step = node.start(mpi_step(1));
    const Ranks first = step.open(step.mpirun(8));
    const Ranks second = step.open(step.mpirun(8));
    EXPECT_THAT(second, Each(Waits()));
    step.kill(first);
    node.wake();
    EXPECT_THAT(second, Each(IsOpen()));
}

}  // namespace berth::keeper
