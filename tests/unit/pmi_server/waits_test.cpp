#include "tests/unit/pmi_server/simulated_node.hpp"

namespace berth::pmi {
namespace {

class NodeWaits : public testing::Test {
  protected:
    // All the ranks of the node enter the fence.
    const std::string& enter(SimulatedNode& node, int timeout = 0) {
        for (const auto& [rank, report] : node.monitor.ranks())
            node.arrive(fence, rank, timeout, {});
        return collect(node, fence, timeout);
    }

    const std::string& collect(SimulatedNode& node, const Group& group, int timeout = 0) {
        node.collect(group, {Status::ok, node.name}, timeout, answers.emplace_back().slot());
        job.run();
        return answers.back().text;
    }

    const std::string& get(StepId step, int rank, int timeout = 0) {
        n0.query(step, {.rank = rank}, timeout, answers.emplace_back().slot());
        job.run();
        return answers.back().text;
    }

    std::vector<int> missing_on_n0() {
        const auto reports =
            decode<std::vector<RankReport>>(job.ask(kOwnHub, {kStep, 0}, Probe{first, fence}))
                .value();
        std::vector<int> ranks(reports.size());
        std::transform(reports.begin(), reports.end(), ranks.begin(),
                       std::mem_fn(&RankReport::rank));
        return ranks;
    }

    Simulation job;
    const Group fence = whole_step();
    const Round first{fence.key()};
    std::vector<Waiting>& slow = job.record<Waiting>(kOwnHub);
    std::vector<WaitOver>& over = job.record<WaitOver>(kOwnHub);
    std::vector<Notice>& notices = job.record<Notice>(kOwnHub);
    std::list<Simulation::Answer> answers;
    SimulatedNode n0{job, 0}, n1{job, 1};
};

TEST_F(NodeWaits, TheHubHearsNothingOfAQuickFence) {
    const auto& early = enter(n0);
    job.run(kSlowWait - 1ms);
    EXPECT_EQ(early, "no answer");
    EXPECT_EQ(enter(n1), "n0n1");
    EXPECT_EQ(early, "n0n1");
    EXPECT_TRUE(job.is_idle());
    EXPECT_EQ(slow.size() + over.size(), 0U);
}

TEST_F(NodeWaits, TheHubHearsWhenASlowFenceBeginsAndEnds) {
    enter(n0);
    job.run(kSlowWait);
    ASSERT_EQ(slow.size(), 1U);
    EXPECT_EQ(slow[0].round, first);
    EXPECT_THAT(over, IsEmpty());
    enter(n1);
    EXPECT_EQ(over.size(), 1U);
}

TEST_F(NodeWaits, AProbeNamesTheRanksThatHaveNotArrived) {
    EXPECT_THAT(missing_on_n0(), ElementsAre(0, 1));
    EXPECT_FALSE(n0.arrive(fence, 1, 0, {}));
    EXPECT_THAT(missing_on_n0(), ElementsAre(0));
    EXPECT_TRUE(n0.arrive(fence, 0, 0, {}));
    collect(n0, fence);
    EXPECT_THAT(missing_on_n0(), IsEmpty());
}

TEST_F(NodeWaits, ARankWhoseOwnTimeoutHasPassedIsMissingAgain) {
    n0.arrive(fence, 1, 2, {});
    job.run(2s);
    EXPECT_THAT(missing_on_n0(), ElementsAre(0, 1));
    EXPECT_EQ(over.size(), 1U);
}

TEST_F(NodeWaits, AFenceThatThePmixLibraryCompletesWithoutADeadRankFailsEverywhere) {
    n0.arrive(fence, 0, 0, {});
    n0.set_state(1, RankState::dropped);
    const auto& own = collect(n0, fence);
    EXPECT_EQ(enter(n1), "a peer has ended");
    EXPECT_EQ(own, "a peer has ended");
    EXPECT_THAT(notices, ElementsAre(IsNotice("rank 1 on n0: died", std::nullopt)));
}

TEST_F(NodeWaits, AFenceThatTimedOutCanBeTakenUpAgain) {
    const auto& impatient = enter(n0, 2);
    job.run(2s);
    EXPECT_EQ(impatient, "timed out");
    EXPECT_EQ(enter(n1), "n0n1");
    EXPECT_EQ(enter(n0), "n0n1");
}

TEST_F(NodeWaits, TheHubCanReleaseRanksThatWaitForOtherNodesOrForANeighbour) {
    const auto& entered = enter(n0);
    bool abandoned = false;
    n1.arrive(fence, 2, 0, [&] { abandoned = true; });
    job.mailbox(kOwnHub).send({kStep, 1}, Abandon{{first.key, 1}});
    job.run();
    EXPECT_FALSE(abandoned) << "that was another round";
    for (const int member : {0, 1}) job.mailbox(kOwnHub).send({kStep, member}, Abandon{first});
    job.run();
    EXPECT_EQ(entered, "a peer has ended");
    EXPECT_TRUE(abandoned);
}

TEST_F(NodeWaits, LosingSrunEndsEveryWait) {
    job.unreachable = {{kStep, 1}};
    const auto &fenced = enter(n0), &got = get(kStep, 2);
    n0.waits.abandon_all();
    EXPECT_EQ(fenced, "unreachable");
    EXPECT_EQ(got, "unreachable");
}

TEST_F(NodeWaits, RanksThatWantTheSameDataShareOneQuery) {
    std::vector<Header> requests;
    n1.mail().on<Query>([&](const Header& request, const Query&) { requests.push_back(request); });
    const auto &one = get(kStep, 3), &other = get(kStep, 3);
    ASSERT_EQ(requests.size(), 1U);
    n1.mail().answer(requests[0], {Status::ok, "data"});
    job.run();
    EXPECT_EQ(one + other, "datadata");
}

TEST_F(NodeWaits, ARankThatDoesNotExistIsRefusedAtOnce) {
    EXPECT_EQ(get(kStep, 4), "not found");
    EXPECT_EQ(get(kStep, -1), "not found");
    EXPECT_EQ(collect(n0, {Operation::fence, "", {{kStep, RankSet::of({0, 4})}}}),
              "invalid request");
}

TEST_F(NodeWaits, AnotherStepIsLookedUpOnceAndAnnouncedBeforeItIsUsed) {
    int lookups = 0;
    Mailbox& hub = job.mailbox(kOwnHub);
    hub.on<FindLayout>([&](const Header& request, FindLayout wanted) {
        ++lookups;
        const Layout other{"other", {{"n5", {{0, 1}}}}, {1}};
        hub.answer(request,
                   wanted.step == 2 ? Reply{Status::ok, encode(other)} : Reply{Status::not_found});
    });
    Mailbox& holder = job.mailbox({2, 0});
    holder.on<Query>([&](const Header& request, const Query&) {
        EXPECT_THAT(n0.foreign, ElementsAre("other"));
        holder.answer(request, {Status::ok, "far"});
    });
    EXPECT_EQ(get(3, 0), "not found");
    EXPECT_FALSE(n0.directory.knows_other_steps());
    EXPECT_EQ(get(2, 0), "far");
    EXPECT_EQ(get(2, 0), "far");
    EXPECT_EQ(lookups, 2);
}

}  // namespace
}  // namespace berth::pmi
