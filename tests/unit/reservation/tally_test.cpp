#include "rendezvous/vote/tally.hpp"

#include <gmock/gmock.h>

#include "common/text.hpp"
#include "tests/unit/reservation/ports.hpp"

namespace berth::vote {

class TallyTest : public testing::Test {
  protected:
    Tally make_tally() {
        return Tally(
            {.step_name = "1.0",
             .expand =
                 [](const std::string&) {
                     return std::vector<std::string>{"n0", "n1", "n2"};
                 },
             .compress = [](const std::vector<std::string>& nodes) { return join(nodes, ","); },
             .may_be_in_prolog = [this](const auto&) { return in_prolog; }});
    }

    bool in_prolog = false;

    Effects cast(int member, Answer answer, int round = 0) {
        Ballot ballot = policy;
        ballot.member = member;
        ballot.node = fmt::format("n{}", member);
        ballot.round = round;
        ballot.answer = answer;
        ballot.reason = ballot.node + " says so.";
        ballot.max_ranks = 10 - member;
        return tally.ballot(ballot).value();
    }

    static std::optional<Command> command(const Effects& effects) {
        return effects.order ? std::optional(effects.order->command) : std::nullopt;
    }

    Ballot policy{.members = 3, .wait_seconds = 60};
    Tally tally = make_tally();
};

TEST_F(TallyTest, NobodyIsAdmittedUntilAllHaveSaidYes) {
    EXPECT_EQ(command(cast(2, Answer::yes)), std::nullopt);
    EXPECT_EQ(command(cast(2, Answer::yes)), std::nullopt);
    EXPECT_EQ(command(cast(0, Answer::yes)), std::nullopt);
    EXPECT_EQ(command(cast(1, Answer::yes)), Command::admit);
}

TEST_F(TallyTest, NodesOnOneFabricNeedOneRoundAndSoDoThoseOfWhichOneMakesNoOffers) {
    const Offers hfi = offers_from({{hfi_card()}})[0].offers;
    for (const auto& third : {std::optional(hfi), std::optional<Offers>()}) {
        tally = make_tally();
        policy.offers = hfi;
        cast(0, Answer::yes);
        policy.offers = third ? hfi : Offers{};
        cast(1, Answer::yes);
        policy.offers = third;
        const Effects effects = cast(2, Answer::yes);
        EXPECT_EQ(command(effects), Command::admit);
        EXPECT_THAT(effects.say, testing::IsEmpty());
        // An earlier release can read it.
        EXPECT_TRUE(decode<Order>(encode_order(effects.order.value())));
    }
}

TEST_F(TallyTest, NodesOnOtherFabricsVoteOnceMoreEvenIfOneWasShortOfItsOwn) {
    policy.offers = offers_from({{hfi_card()}})[0].offers;
    cast(0, Answer::never);
    cast(1, Answer::yes);
    policy.offers = Offers{};
    const Order again = decode_order(encode_order(cast(2, Answer::yes).order.value())).value();
    EXPECT_EQ(again.command, Command::retry);
    EXPECT_TRUE(again.fabric.value().falls_back_to_tcp());
    cast(0, Answer::yes, 1);
    cast(1, Answer::yes, 1);
    const Effects effects = cast(2, Answer::yes, 1);
    EXPECT_EQ(command(effects), Command::admit);
    EXPECT_THAT(effects.say, testing::ElementsAre(testing::HasSubstr("n2 has no live port")));
}

TEST_F(TallyTest, TheVerdictAndItsWordsDoNotDependOnTheOrderOfTheBallots) {
    const std::array answers{Answer::never, Answer::never, Answer::busy};
    std::array order{0, 1, 2};
    do {
        tally = make_tally();
        Effects last;
        for (const int member : order) last = cast(member, answers[member]);
        EXPECT_EQ(last.order.value().exit_code, kExitNever);
        EXPECT_THAT(last.say,
                    testing::ElementsAre("step 1.0 refused: n1 says so. It does not fit on n0,n1.",
                                         "try --exclude=n0,n1."));
    } while (std::next_permutation(order.begin(), order.end()));
}

TEST_F(TallyTest, AllReleaseWhileAnyIsBusyAndVoteAgainOnceEachOfThoseIsReady) {
    cast(0, Answer::yes);
    cast(1, Answer::busy);
    EXPECT_EQ(command(cast(2, Answer::busy)), Command::release);
    EXPECT_TRUE(tally.ready(1, 0).alarms.empty());
    EXPECT_TRUE(tally.ready(0, 0).alarms.empty());
    EXPECT_TRUE(tally.ready(2, 0).alarms.contains(Alarm::retry));
    EXPECT_EQ(command(tally.alarm(Alarm::retry)), Command::retry);
    cast(0, Answer::yes, 1);
    cast(1, Answer::yes, 1);
    EXPECT_EQ(command(cast(2, Answer::yes, 0)), std::nullopt);
    EXPECT_EQ(command(cast(2, Answer::yes, 1)), Command::admit);
}

TEST_F(TallyTest, AWaitEndsWithALastRound) {
    for (const int member : {0, 1, 2}) cast(member, Answer::busy);
    EXPECT_EQ(command(tally.alarm(Alarm::wait)), Command::retry);
    cast(0, Answer::yes, 1);
    cast(1, Answer::yes, 1);
    EXPECT_EQ(cast(2, Answer::busy, 1).order.value().exit_code, kExitBusy);
}

TEST_F(TallyTest, ASilentNodeLeavesTheStepUnmanagedOrUnderAClosedPolicyKilled) {
    for (const bool closed : {false, true}) {
        tally = make_tally();
        policy.fail_closed = closed;
        cast(0, Answer::yes);
        cast(2, Answer::yes);
        const Effects effects = tally.alarm(Alarm::round);
        EXPECT_EQ(command(effects), closed ? Command::refuse : Command::unmanaged);
        EXPECT_EQ(effects.kill_step, closed);
        EXPECT_THAT(effects.say,
                    testing::ElementsAre(testing::HasSubstr("n1 did not vote within 20 s")));
    }
}

TEST_F(TallyTest, AStepKeepsItsPmiThroughAFaultOfTheLedgerButNotThroughALostAgent) {
    policy.pmi = true;
    for (const bool loses_agent : {false, true}) {
        tally = make_tally();
        cast(0, Answer::yes);
        cast(1, Answer::fault);
        if (loses_agent) tally.lost(0, "gone");
        const Order order = cast(2, Answer::yes).order.value();
        EXPECT_EQ(order.command, loses_agent ? Command::refuse : Command::unmanaged);
        EXPECT_EQ(order.step_name, loses_agent ? "" : "1.0");
    }
}

TEST_F(TallyTest, TheOthersHoldNothingWhileANodeIsInItsPrologAndVoteAgainWhenItComes) {
    in_prolog = true;
    cast(0, Answer::yes);
    cast(1, Answer::yes);
    tally.alarm(Alarm::late);
    const Effects effects = tally.alarm(Alarm::round);
    EXPECT_EQ(effects.order.value().command, Command::release);
    EXPECT_THAT(effects.say, testing::ElementsAre(testing::HasSubstr("start it on n2")));
    EXPECT_FALSE(tally.alarm(Alarm::late).order);
    EXPECT_EQ(cast(2, Answer::yes).order.value().command, Command::retry);
    cast(0, Answer::yes, 1);
    cast(1, Answer::yes, 1);
    EXPECT_EQ(cast(2, Answer::yes, 1).order.value().command, Command::admit);
}

TEST_F(TallyTest, ANodeThatIsPastItsPrologAndStaysSilentIsAFault) {
    in_prolog = true;
    cast(0, Answer::yes);
    tally.alarm(Alarm::late);
    tally.alarm(Alarm::round);
    in_prolog = false;
    EXPECT_FALSE(tally.alarm(Alarm::late).order);
    EXPECT_EQ(tally.alarm(Alarm::late).order.value().command, Command::retry);
    EXPECT_EQ(cast(0, Answer::yes, 1).order.value().command, Command::unmanaged);
}

TEST_F(TallyTest, AShortageCountsForMoreThanAFault) {
    cast(0, Answer::fault);
    cast(1, Answer::yes);
    EXPECT_EQ(command(cast(2, Answer::busy)), Command::release);
    EXPECT_EQ(tally.lost(2, "gone").order.value().exit_code, kExitBusy);
}

TEST_F(TallyTest, ANodeThatComesLateTakesPartInTheNextRound) {
    cast(0, Answer::busy);
    cast(1, Answer::yes);
    tally.alarm(Alarm::round);
    tally.ready(0, 0);
    tally.alarm(Alarm::retry);
    cast(2, Answer::yes, 0);
    cast(0, Answer::yes, 1);
    EXPECT_EQ(command(cast(1, Answer::yes, 1)), std::nullopt);
    EXPECT_EQ(command(cast(2, Answer::yes, 1)), Command::admit);
}

TEST_F(TallyTest, ABallotForAnotherStepIsRefused) {
    cast(0, Answer::yes);
    EXPECT_FALSE(tally.ballot({.member = 3, .members = 3}));
    EXPECT_FALSE(tally.ballot({.member = 1, .members = 4}));
}

}  // namespace berth::vote
