// What a node votes, and what it makes of srun's order.
#include "spank/keeper/verdict.hpp"

#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {
namespace {

using vote::Command;

struct Member {
    Member(vote::Answer answer, std::vector<std::string> policy = {}) {
        node.policy = std::move(policy);
        if (answer == vote::Answer::busy) node.occupy(6);
        node.is_unreadable = answer == vote::Answer::fault;
        SimulatedStep& own = node.prepare(mpi_step(1, answer == vote::Answer::never ? 25 : 8));
        standing = {own.reserve(), own.booking.grant().has_value()};
        step = own.step;
    }
    Verdict hears(const vote::Order& order) const {
        return verdict_for(step, standing, order, true);
    }
    Verdict hears_nothing() const {
        return verdict_for(step, standing, order_alone(step, "srun is silent"), false);
    }
    StepOutcome logs(const Verdict& verdict) const {
        return decision_for(standing, verdict).outcome;
    }

    SimulatedNode node;
    Step step;
    Standing standing;
};

}  // namespace

TEST(Verdict, ABallotSaysWhatTheNodeFoundAndWhy) {
    using enum vote::Answer;
    for (const auto& [answer, reason] : {std::pair(yes, "3 "),
                                         {busy, "Job 900 holds 6"},
                                         {never, "needs 7 contexts for 25 ranks"},
                                         {fault, "on n0, the ledger cannot be read"}}) {
        const Member member(answer);
        const vote::Ballot ballot = ballot_for(member.step, member.standing, 0, 0);
        EXPECT_EQ(ballot.answer, answer);
        EXPECT_THAT(ballot.reason, HasSubstr(reason));
    }
}

TEST(Verdict, AWaitAndTheRoundsAroundItFitInATasksTimeout) {
    const Member member(vote::Answer::busy, {"wait=450", "vote_timeout=60"});
    EXPECT_EQ(ballot_for(member.step, member.standing, 0, 0).wait_seconds,
              spank::kMaxTaskWaitSeconds - 2 * (60 + kSrunGraceSeconds));
}

TEST(Verdict, AStepThatIsAdmittedGetsTheGrantThatTheNodeHolds) {
    const Member member(vote::Answer::yes);
    const Verdict verdict = member.hears({Command::admit});
    EXPECT_EQ(verdict.grant.value_or(Grant{}).resources, on_hfi(3));
    EXPECT_EQ(member.logs(verdict), StepOutcome::granted);
}

TEST(Verdict, NoOrderAndNoSilenceStartsAStepOnANodeThatIsShort) {
    for (const auto& [answer, code] :
         {std::pair(vote::Answer::busy, 75), {vote::Answer::never, 69}}) {
        const Member member(answer);
        for (const Verdict& verdict :
             {member.hears({Command::admit}), member.hears({Command::unmanaged}),
              member.hears_nothing()}) {
            EXPECT_EQ(verdict.order.command, Command::refuse);
            EXPECT_EQ(verdict.order.exit_code, code);
            EXPECT_FALSE(verdict.srun_has_spoken);
            EXPECT_THAT(verdict.order.message, HasSubstr("step 1.0 refused: n0"));
        }
    }
}

TEST(Verdict, ARefusalForAnotherNodeIsLoggedWithNoGrantAndABoundedMessage) {
    const Member member(vote::Answer::yes);
    const Decision decision = decision_for(
        member.standing, member.hears({.exit_code = 69, .message = std::string(100'000, 'x')}));
    EXPECT_EQ(decision.outcome, StepOutcome::never);
    EXPECT_EQ(decision.grant, Resources{});
    EXPECT_EQ(decision.verdict.size(), 2048);
}

TEST(Verdict, ARefusedTaskNeverExitsWithZero) {
    const Member member(vote::Answer::yes);
    for (const int code : {0, -1, 256}) {
        const Verdict verdict = member.hears({.command = Command::retry, .exit_code = code});
        EXPECT_EQ(verdict.order.command, Command::refuse);
        EXPECT_NE(verdict.order.exit_code & 0xff, 0);
    }
}

TEST(Verdict, AfterAFaultAStepRunsUnmanagedUnlessTheSiteFailsClosed) {
    for (const auto& [word, outcome] : {std::pair("on_fault=open", StepOutcome::unmanaged),
                                        {"on_fault=closed", StepOutcome::fault}}) {
        const Member faulty(vote::Answer::fault, {word});
        const Member sound(vote::Answer::yes, {word});
        EXPECT_EQ(faulty.logs(faulty.hears({Command::admit})), outcome);
        EXPECT_EQ(sound.logs(sound.hears({Command::unmanaged})), outcome);
        EXPECT_EQ(sound.logs(sound.hears_nothing()), outcome);
    }
}

TEST(Verdict, AStepThatNeedsBerthsPmiCannotRunWithoutSrun) {
    Member member(vote::Answer::yes);
    member.step.pmi = true;
    EXPECT_EQ(member.logs(member.hears_nothing()), StepOutcome::fault);
}

}  // namespace berth::keeper
