// One node's side of the vote. The node has 6 contexts, and the step wants 3.
#include "spank/keeper/node_vote.hpp"

#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {
namespace {

class NodeVoteTest : public testing::Test {
  protected:
    void begin() { ours.begin(make_request(step.step, step.tasks), 0); }
    void order(vote::Command command, int round = 0, int seconds = 0) {
        ours.obey({.command = command, .round = round, .seconds = seconds});
    }
    Result<> hear(uint16_t type, std::string_view body) {
        if (!is_linked) return fail("the link is down");
        if (type == vote::kBallot) ballots.push_back(decode<vote::Ballot>(body).value());
        if (type == vote::kReady) ready_for.push_back(decode<int>(body).value());
        return {};
    }
    // It may end the watch, and so destroy itself.
    void look_again() const { std::invoke(std::function<void()>(look)); }
    int granted() const { return total_of(step.in_ledger().contexts); }

    SimulatedNode node;
    SimulatedStep& step = node.prepare(mpi_step(1));
    bool is_linked = true;
    std::vector<vote::Ballot> ballots;
    std::vector<int> ready_for;
    int silence = 0;
    std::function<void()> look;
    std::vector<Verdict> verdicts;
    NodeVote ours{
        step.step,
        step,
        step.booking,
        {[this](uint16_t type, std::string_view body) { return hear(type, body); },
         [this](int seconds) { silence = seconds; },
         [this](std::function<void()> next) { look = std::move(next); }, [](const FabricChoice&) {},
         [this](Verdict verdict) { verdicts.push_back(std::move(verdict)); }}};
};

TEST_F(NodeVoteTest, AYesHoldsTheGrantAndAnAdmissionKeepsIt) {
    begin();
    EXPECT_EQ(ballots.at(0).answer, vote::Answer::yes);
    EXPECT_EQ(granted(), 3);
    EXPECT_THAT(verdicts, IsEmpty());
    order(vote::Command::admit);
    EXPECT_TRUE(verdicts.at(0).grant);
    EXPECT_EQ(granted(), 3);
    EXPECT_FALSE(ours.awaits_order());
}

TEST_F(NodeVoteTest, ARefusalForAnotherNodeGivesTheGrantBack) {
    begin();
    order(vote::Command::refuse);
    EXPECT_FALSE(verdicts.at(0).grant);
    EXPECT_TRUE(node.ledger->is_empty());
}

TEST_F(NodeVoteTest, ItHoldsNothingWhileAnotherNodeIsBusyAndTakesItAgainOnARetry) {
    begin();
    const int usual_silence = silence;
    order(vote::Command::release, 0, 100);
    EXPECT_EQ(granted(), 0);
    EXPECT_EQ(silence, usual_silence + 100);
    EXPECT_FALSE(look);
    order(vote::Command::retry, 1);
    EXPECT_EQ(ballots.at(1).round, 1);
    EXPECT_EQ(granted(), 3);
    EXPECT_EQ(silence, usual_silence);
}

TEST_F(NodeVoteTest, AnOrderCannotMakeItWaitPastTheLimit) {
    begin();
    const int usual_silence = silence;
    order(vote::Command::release, 0, INT_MAX);
    EXPECT_EQ(silence, usual_silence + kMaxWaitSeconds);
}

TEST_F(NodeVoteTest, ABusyNodeSaysOnceThatItHasRoomAndTakesNothingYet) {
    SimulatedStep& holder = node.occupy(6);
    begin();
    EXPECT_EQ(ballots.at(0).answer, vote::Answer::busy);
    order(vote::Command::release, 4, 100);
    look_again();
    EXPECT_THAT(ready_for, IsEmpty());
    holder.end();
    look_again();
    EXPECT_THAT(ready_for, ElementsAre(4));
    EXPECT_FALSE(look);
    EXPECT_EQ(granted(), 0);
}

TEST_F(NodeVoteTest, ABusyNodeThatLosesSrunRefusesEvenIfRoomHasCome) {
    SimulatedStep& holder = node.occupy(6);
    begin();
    order(vote::Command::release, 0, 100);
    holder.end();
    ours.decide_alone("silence");
    EXPECT_EQ(verdicts.at(0).order.command, vote::Command::refuse);
    EXPECT_FALSE(look);
    EXPECT_TRUE(node.ledger->is_empty());
}

TEST_F(NodeVoteTest, ANodeWithRoomThatLosesSrunRunsTheStepWithOneVerdict) {
    is_linked = false;
    begin();
    ours.decide_alone("silence");
    ours.withdraw();
    ASSERT_EQ(verdicts.size(), 1U);
    EXPECT_NE(verdicts[0].order.command, vote::Command::refuse);
    EXPECT_FALSE(verdicts[0].srun_has_spoken);
}

TEST_F(NodeVoteTest, ALossBeforeTheTasksHaveComeDecidesOnlyWhenTheyHave) {
    ours.decide_alone("no agent");
    EXPECT_THAT(verdicts, IsEmpty());
    begin();
    EXPECT_THAT(ballots, IsEmpty());
    EXPECT_THAT(verdicts.at(0).order.message, HasSubstr("no agent"));
}

TEST_F(NodeVoteTest, ANewLinkMendsSuchALoss) {
    ours.decide_alone("no agent");
    ours.reconnect();
    begin();
    EXPECT_EQ(ballots.size(), 1U);
    EXPECT_TRUE(ours.awaits_order());
}

TEST_F(NodeVoteTest, ATaskThatEndsWithdrawsTheBallotAndTheGrant) {
    begin();
    ours.withdraw();
    EXPECT_EQ(ballots.at(1).answer, vote::Answer::withdrawn);
    EXPECT_EQ(verdicts.at(0).order.command, vote::Command::refuse);
    EXPECT_TRUE(node.ledger->is_empty());
}

}  // namespace
}  // namespace berth::keeper
