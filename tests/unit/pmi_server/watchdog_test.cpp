#include "pmi_server/hub/watchdog.hpp"
#include <csignal>
#include "tests/unit/pmi_server/simulation.hpp"

namespace berth::pmi {
namespace {

// n0 waits in a fence. Each agent answers a probe with its entry in `missing`.
class Watchdogs : public testing::Test {
  protected:
    Watchdogs() {
        watchdog.configure({.stall_milliseconds = 60'000});
        for (const int member : {0, 1}) {
            Mailbox& agent = job.mailbox({kStep, member});
            agent.on<Probe>([this, &agent, member](const Header& request, const Probe&) {
                ++probes[member];
                agent.answer(request, {status[member], encode(missing[member])});
            });
        }
    }

    template <class T>
    void tell(int member, const T& message) {
        job.mailbox({kStep, member}).send(kOwnHub, message);
        job.run();
    }

    static constexpr auto kUntilStall = 60s - kSlowWait;
    Simulation job;
    const Layout layout = two_nodes();
    const Waiting fence{{9, 0}, whole_step()};
    std::map<int, std::vector<RankReport>> missing = {{1, {{3, RankState::running}}}};
    std::map<int, Status> status;
    std::map<int, int> probes;
    std::vector<Abandon>& released = job.record<Abandon>({kStep, 0});
    std::vector<bool> waiting;
    std::vector<Notice> notices;
    std::vector<std::string> reports;
    Watchdog watchdog{
        job,
        job.mailbox(kOwnHub),
        {[this](StepId) { return &layout; }, [this](bool now) { waiting.push_back(now); },
         [this](const Notice& notice) { notices.push_back(notice); },
         [this](const std::string& text) { reports.push_back(text); }}};
};

TEST_F(Watchdogs, NameTheMissingRanksOnceAtTheStallTime) {
    tell(0, fence);
    job.run(kUntilStall - 1ms);
    EXPECT_THAT(reports, IsEmpty());
    job.run(1ms);
    EXPECT_THAT(
        reports,
        ElementsAre("a fence has waited 60 s, and goes on waiting, for:\n  rank 3 on n1: running"));
    tell(0, WaitOver{fence.round});
    tell(0, fence);
    job.run(10min);
    EXPECT_EQ(reports.size(), 1U);
    EXPECT_THAT(notices, IsEmpty());
    EXPECT_THAT(released, IsEmpty());
}

TEST_F(Watchdogs, ReportNoStallIfToldNotTo) {
    watchdog.configure({.stall_milliseconds = 0});
    tell(0, fence);
    job.run(10min);
    EXPECT_THAT(reports, IsEmpty());
}

TEST_F(Watchdogs, AskAgainOnlyThoseWhoHaveNotArrived) {
    tell(0, fence);
    job.run(5s);
    EXPECT_EQ(probes[0], 1);
    EXPECT_EQ(probes[1], 6);
}

TEST_F(Watchdogs, RestOnceTheLastWaiterHasFinishedOrLeft) {
    tell(0, fence);
    tell(1, fence);
    tell(0, WaitOver{fence.round});
    EXPECT_THAT(waiting, ElementsAre(true));
    watchdog.forget(1);
    EXPECT_THAT(waiting, ElementsAre(true, false));
    EXPECT_TRUE(job.is_idle());
}

TEST_F(Watchdogs, NameAnAgentThatDoesNotAnswer) {
    job.unreachable = {{kStep, 1}};
    tell(0, fence);
    job.run(kUntilStall + 3s);
    EXPECT_THAT(reports, ElementsAre(HasSubstr("the ranks on n1: its agent does not answer")));
}

TEST_F(Watchdogs, FailAWaitWithinASecondOfTheDeathThatItWaitsFor) {
    tell(0, fence);
    missing[1][0].wait_status = SIGKILL;
    job.run(1s);
    EXPECT_THAT(notices,
                ElementsAre(IsNotice("cannot complete without:\n  rank 3 on n1: died of signal 9",
                                     std::nullopt)));
    ASSERT_EQ(released.size(), 1U);
    EXPECT_EQ(released[0].round, fence.round);
    tell(0, WaitOver{fence.round});
    job.run(10min);
    EXPECT_EQ(notices.size(), 1U);
    EXPECT_THAT(reports, IsEmpty());
}

TEST_F(Watchdogs, FailAWaitForAMemberThatCannotBeReached) {
    missing[1] = {};
    status[1] = Status::unreachable;
    tell(0, fence);
    EXPECT_THAT(notices, ElementsAre(IsNotice("the ranks on n1: ended", std::nullopt)));
    EXPECT_EQ(released.size(), 1U);
}

TEST_F(Watchdogs, ReleaseAMemberThatJoinsAWaitWhichHasFailed) {
    const auto& late = job.record<Abandon>({kStep, 1});
    missing[1][0].state = RankState::dropped;
    tell(0, fence);
    EXPECT_THAT(late, IsEmpty());
    tell(1, fence);
    EXPECT_EQ(late.size(), 1U);
}

TEST_F(Watchdogs, EndTheStepIfAMemberCannotBeReleased) {
    missing[1][0].wait_status = SIGKILL;
    tell(0, fence);
    job.run(2s - 1ms);
    EXPECT_EQ(notices.size(), 1U);
    job.run(1ms);
    EXPECT_THAT(notices.back(), IsNotice("would wait for ever", 1));
}

TEST_F(Watchdogs, LetASurvivingStepWaitForANeighbourUntilItEndsUnconnected) {
    watchdog.configure({.survive = true});
    missing = {{0, {{1, RankState::absent}}}, {1, {{3, RankState::running, SIGKILL}}}};
    tell(0, fence);
    job.run(10min);
    EXPECT_EQ(notices.size(), 1U);
    missing[0][0].wait_status = 0;
    job.run(3s);
    EXPECT_THAT(notices.back(), IsNotice("would wait for ever", 1));
}

TEST_F(Watchdogs, LookIntoAGetOnlyWhenItStallsAndNeverFailIt) {
    const Waiting get{{5, 0}, {Operation::get, "k", {{kStep, RankSet::of({3})}}}};
    missing[1][0].state = RankState::dropped;
    for (const int stalls : {1, 2}) {
        tell(0, get);
        job.run(10min);
        tell(0, WaitOver{get.round});
        EXPECT_EQ(probes, (std::map<int, int>{{1, stalls}}));
        EXPECT_EQ(std::ssize(reports), stalls);
    }
    EXPECT_THAT(released, IsEmpty());
}

TEST_F(Watchdogs, SayOnceWhatSeveralWaitsHaveInCommon) {
    tell(0, fence);
    tell(0, Waiting{{10, 0}, whole_step()});
    job.run(kUntilStall);
    EXPECT_EQ(reports.size(), 1U);
}

}  // namespace
}  // namespace berth::pmi
