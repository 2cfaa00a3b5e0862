// How a step is treated, and what its tasks start with.
#include "spank/keeper/starts.hpp"
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {

TEST(Step, OnlyOneThatTheUserDeclaredVotes) {
    SimulatedNode node;
    const auto votes = [&](const StepSpec& spec) { return node.prepare(spec).step.votes; };
    EXPECT_TRUE(votes(mpi_step(1)));
    EXPECT_TRUE(votes({.step = 0, .options = {{"hfi-contexts", "1"}}}));
    EXPECT_FALSE(votes({.step = 0, .tasks = 8, .environment = {{"SLURM_MPI_TYPE", "pmix"}}}));
    EXPECT_FALSE(votes({.step = 0, .chose_mpi = true, .command = "orted"}));
    EXPECT_FALSE(votes({.options = {{"hfi-contexts", "1"}}}));
    node.policy = {"mode=observe"};
    EXPECT_FALSE(votes(mpi_step(1)));
}

TEST(Step, SrunsClockCanMoveItAtMostThirtySecondsUpTheQueue) {
    for (const auto& [claimed, taken] :
         {std::pair(0, 70'000), {99'000, 99'000}, {200'000, 100'000}}) {
        const spank::Invitation invitation{.extras = {.started_ms = claimed}};
        EXPECT_EQ(read_step(facts_for({.environment = spank::to_environment(invitation)}), 100'000)
                      .queued_ms,
                  taken);
    }
}

TEST(Step, ItsWordOnSeveralNodesNeedsProofOnlyWhereThatRaisesABound) {
    SimulatedNode node;
    EXPECT_FALSE(several_nodes_needs_proof(node.prepare({.cores = 1}).step));
    node.policy = {"borrow=no"};
    EXPECT_TRUE(several_nodes_needs_proof(node.prepare({.cores = 1}).step));
    EXPECT_FALSE(several_nodes_needs_proof(node.prepare({.cores = 8}).step));
}

TEST(Starts, ATaskThatIsNotDeclaredGetsVariablesAndNoBindingOrMessage) {
    SimulatedNode node;
    SimulatedStep& step = node.prepare({.step = 0, .tasks = 8});
    const auto capped = step.booking.cap_launcher(unbound_request(step.step, 8));
    const spank::Start start = launcher_start(step.step, capped, 0);
    EXPECT_EQ(start.set.at("PSM2_MAX_CONTEXTS_PER_JOB"), "3");
    EXPECT_THAT(start.cpus, IsEmpty());
    EXPECT_THAT(launcher_lines(step.step, capped, step.tasks[0]), IsEmpty());
    EXPECT_EQ(launcher_decision(step.step, capped).outcome, StepOutcome::launcher);
}

TEST(Starts, ABatchStepIsWarnedOfAPromiseThatFellShort) {
    SimulatedNode node;
    node.occupy(4);
    SimulatedStep& batch = node.prepare({.options = {{"hfi-quota", "3"}}});
    const auto capped = batch.booking.cap_launcher(unbound_request(batch.step, 8));
    EXPECT_THAT(launcher_lines(batch.step, capped, batch.tasks[0]),
                ElementsAre("warning: --hfi-quota=3, but the job has 2 contexts on n0"));
}

TEST(Starts, DeclaredRanksDivideTheCoresUnlessTheirMasksWereChosen) {
    SimulatedNode node;
    SimulatedStep& step = node.prepare(mpi_step(1, 2, 4));
    step.step.own_cpus = {0, 1, 2, 3};
    const auto binding = [&] {
        step.booking.release();
        return rank_start(step.step, step.reserve().value().outcome.value(), step.tasks[1]).cpus;
    };
    EXPECT_THAT(binding(), ElementsAre(2, 3));
    step.tasks[0].mask = {3};
    step.tasks[1].mask = {0};
    EXPECT_THAT(binding(), IsEmpty());
}

}  // namespace berth::keeper
