// A step's own place in the ledger. The node has 6 contexts, and a job's share is 3.
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {

TEST(Booking, AStepThatIsNotDeclaredNeverOpensTheLedger) {
    SimulatedNode node;
    node.occupy(6);
    const SimulatedStep& step = node.start({.step = 0, .tasks = 8});
    EXPECT_EQ(step.state, State::running);
    EXPECT_EQ(step.transactions, 0);
}

TEST(Booking, TwoDeclaredStepsOnHalfANodeGetThreeContextsEach) {
    SimulatedNode node;
    for (const uint32_t job : {1, 2}) EXPECT_EQ(node.start(mpi_step(job)).in_ledger(), on_hfi(3));
}

TEST(Booking, AGrantEndsWithItsStepEvenIfTheKeeperWasKilled) {
    SimulatedNode node;
    SimulatedStep& step = node.start(mpi_step(1));
    step.kill_keeper();
    EXPECT_EQ(node.contexts_held(), 3);
    step.end();
    EXPECT_TRUE(node.ledger->is_empty());
}

TEST(Booking, APromiseIsHeldFromTheBatchStepOnAndOutlivesIt) {
    SimulatedNode node;
    node.start({.options = {{"hfi-quota", "2"}}}).end();
    EXPECT_EQ(node.occupy(5).state, State::waiting);
    EXPECT_EQ(node.contexts_held(), 2);
}

TEST(Booking, AJobsVariablesKeepToThePartOfItsPromiseThatItHas) {
    SimulatedNode node;
    node.occupy(4);
    SimulatedStep& batch = node.start({.options = {{"hfi-quota", "3"}}});
    EXPECT_EQ(batch.booking.quota(), 2);
    EXPECT_EQ(batch.mpirun(1)[0]->environment.at("PSM2_MAX_CONTEXTS_PER_JOB"), "2");
}

TEST(Booking, APromiseWhoseJobEndedUnseenGoesToAStepThatComesUpShort) {
    for (const StepSpec& spec :
         {mpi_step(2, 16, 16), {.job = 2, .options = {{"hfi-quota", "3"}}}}) {
        SimulatedNode node;
        node.start({.cores = 16, .options = {{"hfi-quota", "6"}}}).end();
        node.ended_unseen = {1};
        EXPECT_EQ(node.start(spec).state, State::running);
        EXPECT_GE(total_of(node.ledger->read().held_by_job()[2].resources.contexts), 3);
    }
}

TEST(Booking, AStepThatCanNeverFitLeavesNothingInTheLedger) {
    SimulatedNode node;
    SimulatedStep& step = node.prepare(mpi_step(1, 25, 16));
    EXPECT_FALSE(step.reserve().value().outcome.error().busy);
    EXPECT_TRUE(node.ledger->is_empty());
}

TEST(Booking, ABadOptionRefusesADeclaredStepAndNamesTheValue) {
    SimulatedNode node;
    StepSpec spec = mpi_step(1);
    spec.options["hfi-rails"] = "many";
    EXPECT_THAT(node.prepare(spec).reserve().value().outcome.error().reason, HasSubstr("many"));
}

TEST(Booking, AGrantThatCannotBeStoredIsAFaultButAProvenShortageStillRefuses) {
    SimulatedNode node;
    node.occupy(3);
    node.is_full = true;
    SimulatedStep& fits = node.prepare(mpi_step(1));
    EXPECT_EQ(decision_for(fits.reserve()).outcome, StepOutcome::unmanaged);
    EXPECT_FALSE(fits.booking.grant());
    EXPECT_EQ(decision_for(node.prepare(mpi_step(2, 16)).reserve()).outcome, StepOutcome::busy);
}

TEST(Lapse, AnUnopenedGrantThatTheUserDidNotSizeGoesBackAfterThirtySeconds) {
    SimulatedNode node;
    const SimulatedStep& step = node.start(mpi_step(1));
    node.pass(29'999ms);
    EXPECT_EQ(node.contexts_held(), 3);
    node.pass(1ms);
    EXPECT_EQ(node.contexts_held(), 0);
    EXPECT_THAT(node.outcomes_of(1), ElementsAre(StepOutcome::lapsed));
    EXPECT_THAT(node.ledger->read().find_step(step.booking.entry())->cpus, testing::SizeIs(8));
}

TEST(Lapse, AGrantThatIsSizedOrOpenedStays) {
    SimulatedNode node;
    node.occupy(3);
    SimulatedStep& step = node.start(mpi_step(1));
    step.open({step.tasks_as_ranks()[0]});
    node.pass(10min);
    EXPECT_EQ(node.contexts_held(), 6);
}

TEST(Lapse, QueuePairsGoBackUnlessTheyAreSizedOrLibberthHasThem) {
    SimulatedNode node(std::vector<int>{});
    node.add_verbs_device(1000);
    const SimulatedStep& idle = node.start(mpi_step(1));
    const SimulatedStep& sized = node.start({.job = 2, .step = 0, .options = {{"verbs-qps", "9"}}});
    SimulatedStep& used = node.start(mpi_step(3));
    used.ask(*used.tasks_as_ranks()[0], BERTH_CALL_LIBRARY);
    EXPECT_NE(idle.in_ledger(), Resources{});
    node.pass(kLapseAfter);
    EXPECT_EQ(idle.in_ledger(), Resources{});
    EXPECT_EQ(total_of(sized.in_ledger().qps), 9);
    EXPECT_EQ(used.in_ledger(), used.booking.grant()->resources);
}

TEST(Lapse, RanksThatOpenAfterwardsClaimFromWhatIsFreeThen) {
    SimulatedNode node;
    SimulatedStep& step = node.start(mpi_step(1));
    node.pass(kLapseAfter);
    node.occupy(4);
    EXPECT_THAT(step.open(step.tasks_as_ranks()), Each(IsOpen()));
    EXPECT_EQ(step.in_use(), on_hfi(2));
    EXPECT_EQ(step.in_ledger(), on_hfi(2));
}

TEST(Lapse, AGrantIsKeptIfTheLedgerCannotBeTold) {
    SimulatedNode node;
    const SimulatedStep& step = node.start(mpi_step(1));
    node.is_full = true;
    node.pass(kLapseAfter);
    EXPECT_EQ(step.booking.held(), on_hfi(3));
    EXPECT_THAT(node.log, IsEmpty());
}

TEST(Lapse, AGrantGoesBackAtOnceIfItsRanksOpenPsm2WithoutAnHfi) {
    SimulatedNode node;
    SimulatedStep& step = node.start(mpi_step(1));
    Rank* rank = step.tasks_as_ranks()[0];
    rank->environment["PSM2_DEVICES"] = "self,shm";
    step.open({rank});
    EXPECT_EQ(node.contexts_held(), 0);
}

}  // namespace berth::keeper
