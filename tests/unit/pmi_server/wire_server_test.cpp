#include "pmi_server/node/wire_server.hpp"
#include "tests/unit/pmi_server/simulated_node.hpp"

namespace berth::pmi {
namespace {

// Four PMI-1 ranks on two nodes, each of which has connected.
class WireServers : public testing::Test {
  protected:
    struct WireNode : SimulatedNode {
        WireNode(WireServers& test, int member)
            : SimulatedNode(test.job, member),
              values(test.job, mailbox, monitor.ranks(), name, test.settings),
              server(*this, own_step, {two_nodes().name, name, 0, 4, 0, 8},
                     {{"given", "by-parent"}}, values,
                     [&test](int rank, const std::string& bytes) { test.output[rank] += bytes; }) {}
        NodeValues values;
        WireServer server;
    };

    WireServers() {
        for (int rank = 0; rank < 4; ++rank) say(rank, "cmd=init pmi_version=1 pmi_subversion=1");
    }

    std::string say(int rank, const std::string& line) {
        EXPECT_TRUE((rank < 2 ? n0 : n1).server.receive(rank, line + "\n"));
        job.run();
        return std::exchange(output[rank], {});
    }

    Simulation job;
    StepSettings settings{.stall_milliseconds = 60'000};
    std::vector<Notice>& notices = job.record<Notice>(kOwnHub);
    std::map<int, std::string> output;
    Simulation::Answer answer;
    WireNode n0{*this, 0}, n1{*this, 1};
};

TEST_F(WireServers, APutIsSeenOnItsNodeAtOnceAndElsewhereAfterTheBarrier) {
    say(0, "cmd=put key=k value=v");
    EXPECT_THAT(say(1, "cmd=get key=k"), HasSubstr("rc=0 value=v"));
    EXPECT_THAT(say(2, "cmd=get key=k"), HasSubstr("rc=-1"));
    for (const int rank : {0, 1, 2}) EXPECT_EQ(say(rank, "cmd=barrier_in"), "");
    EXPECT_THAT(say(3, "cmd=barrier_in"), HasSubstr("cmd=barrier_out rc=0"));
    EXPECT_THAT(output[0], HasSubstr("cmd=barrier_out rc=0"));
    EXPECT_THAT(say(2, "cmd=get key=k"), HasSubstr("rc=0 value=v"));
}

TEST_F(WireServers, TheKeySpaceStartsWithTheMappingAndTheParentsKeys) {
    EXPECT_THAT(say(3, "cmd=get key=PMI_process_mapping"), HasSubstr("value=(vector,(0,2,2))"));
    EXPECT_THAT(say(3, "cmd=get key=given"), HasSubstr("value=by-parent"));
}

TEST_F(WireServers, AGrantKeyIsTheAskersOwnUnlessItNamesARank) {
    for (WireNode* node : {&n0, &n1}) {
        node->mail().on<Query>([node](const Header& request, const Query& query) {
            const Environment keys = {{"berth.cpuset", node->name + std::to_string(query.rank)},
                                      {"berth.verbs.device", ""}};
            node->mail().answer(request, {Status::ok, encode(keys)});
        });
    }
    EXPECT_THAT(say(1, "cmd=get key=berth.cpuset"), HasSubstr("value=n01"));
    EXPECT_THAT(say(1, "cmd=get key=berth.cpuset.3"), HasSubstr("value=n13"));
    for (const std::string key : {"berth.cpuset.4", "berth.cpuset.x", "berth.verbs.device"})
        EXPECT_THAT(say(1, "cmd=get key=" + key), HasSubstr("rc=-1")) << key;
}

TEST_F(WireServers, ABarrierThatTheHubAbandonsFailsEvenBeforeTheNodeIsComplete) {
    say(0, "cmd=barrier_in");
    job.mailbox(kOwnHub).send({kStep, 0}, Abandon{{whole_step(Operation::barrier).key()}});
    job.run();
    EXPECT_THAT(output[0], HasSubstr("cmd=barrier_out rc=-1"));
}

TEST_F(WireServers, ASocketThatClosesBeforeFinalizeIsADroppedRank) {
    say(0, "cmd=finalize");
    for (const int rank : {0, 1}) n0.server.closed(rank);
    EXPECT_EQ(n0.monitor.ranks().at(0).state, RankState::finalized);
    EXPECT_EQ(n0.monitor.ranks().at(1).state, RankState::dropped);
}

TEST_F(WireServers, AMalformedMessageEndsTheStep) {
    EXPECT_FALSE(n1.server.receive(2, "nonsense\n"));
    job.run();
    EXPECT_THAT(notices, ElementsAre(IsNotice("rank 2 on n1 sent a malformed PMI message", 1)));
}

using NodeAttributes = WireServers;

TEST_F(NodeAttributes, AGetWaitsOnlyIfAskedToAndOnlyForItsOwnNode) {
    Simulation::Answer at_once;
    n0.values.get(1, "k", false, at_once.slot());
    EXPECT_EQ(at_once.text, "not found");
    n0.values.get(1, "k", true, answer.slot());
    n1.values.put("k", "far");
    n0.values.put("k", "near");
    EXPECT_EQ(answer.text, "near");
    job.run(10min);
    EXPECT_THAT(notices, IsEmpty());
    EXPECT_TRUE(job.is_idle());
}

TEST_F(NodeAttributes, AStalledGetIsReportedOnceAndFailsWhenNobodyIsLeftToPut) {
    n0.values.get(1, "k", true, answer.slot());
    job.run(10min);
    EXPECT_THAT(notices,
                ElementsAre(IsNotice("for one of:\n  rank 0 on n0: running", std::nullopt)));
    EXPECT_EQ(answer.text, "no answer");
    n0.monitor.task_exited(0, 0);
    job.run(kSlowWait);
    EXPECT_EQ(answer.text, "a peer has ended");
    EXPECT_THAT(notices.back(),
                IsNotice("no rank is left on n0 to put the node attribute 'k'", std::nullopt));
}

}  // namespace
}  // namespace berth::pmi
