// The gate of mode=enforce.
#include "spank/keeper/gate_rule.hpp"

#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {

class GateRule : public testing::Test {
  protected:
    GateRule() { node.policy = {"mode=enforce"}; }

    // A new process opens a context without the hook.
    Result<GateAnswer> ask(SimulatedStep& step, int may_claim = 0, const std::string& group = "",
                           int unit = 0) {
        openers.push_back(node.ledger->start_process());
        if (!claims.contains(&step)) claims[&step] = step.launches.new_entry(node.now_ms);
        const auto is_open = [this](const Opening& old) {
            return !closed.contains(old.process.pid);
        };
        return ask_gate(step.step, step,
                        {{openers.back(), 3, unit, group}, is_open, may_claim, claims[&step]});
    }

    // How many of ten get a private context.
    int passing(SimulatedStep& step, int may_claim = 0) {
        int count = 0;
        for (int i = 0; i < 10; ++i) count += ask(step, may_claim).value().passes;
        return count;
    }

    SimulatedNode node;
    std::vector<Process> openers;
    std::set<pid_t> closed;
    std::map<const SimulatedStep*, StepEntry> claims;
};

TEST_F(GateRule, AJobIsHeldToItsGrant) {
    SimulatedStep& step = node.occupy(2);
    EXPECT_EQ(passing(step), 2);
    EXPECT_EQ(ask(step).value().limit, 2);
}

TEST_F(GateRule, AJobIsHeldToItsPromise) {
    EXPECT_EQ(passing(node.start({.options = {{"hfi-quota", "2"}}}), 6), 2);
}

TEST_F(GateRule, AJobIsHeldToWhatItsLaunchesHaveClaimed) {
    SimulatedStep& batch = node.start({});
    EXPECT_EQ(passing(batch), 0);
    batch.open(batch.mpirun(4));
    EXPECT_EQ(passing(batch), 1);
}

TEST_F(GateRule, TheSharersOfAContextCountOnce) {
    SimulatedStep& step = node.occupy(1);
    EXPECT_TRUE(ask(step, 0, "first").value().passes);
    EXPECT_TRUE(ask(step, 0, "first").value().passes);
    EXPECT_FALSE(ask(step, 0, "second").value().passes);
}

TEST_F(GateRule, AContextThatWasClosedCanBeOpenedAgain) {
    SimulatedStep& step = node.occupy(2);
    passing(step);
    closed = {openers[0].pid};
    EXPECT_EQ(passing(step), 1);
}

TEST_F(GateRule, AProgramThatGoesRoundTheHookGetsAClaimThatEndsWithIt) {
    SimulatedStep& batch = node.start({});
    EXPECT_EQ(ask(batch, 3).value().first_claim, on_hfi(1));
    EXPECT_EQ(ask(batch, 3).value().first_claim, std::nullopt);
    EXPECT_EQ(passing(batch, 3), 1);
    EXPECT_EQ(batch.in_ledger(), on_hfi(3));
    for (const Process& process : openers) node.ledger->end_process(process);
    EXPECT_EQ(node.contexts_held(), 0);
}

TEST_F(GateRule, SuchAClaimTakesNothingThatIsPromisedToAnother) {
    node.start({.job = 2, .cores = 16, .options = {{"hfi-quota", "5"}}});
    EXPECT_EQ(passing(node.start({}), 3), 1);
}

TEST_F(GateRule, AnHfiThatIsNotKnownIsRefusedAndAFaultIsAnError) {
    SimulatedStep& step = node.occupy(2);
    EXPECT_FALSE(ask(step, 3, "", 1).value().passes);
    node.is_full = true;
    EXPECT_FALSE(ask(step));
}

}  // namespace berth::keeper
