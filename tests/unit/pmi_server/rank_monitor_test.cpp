#include "pmi_server/node/rank_monitor.hpp"
#include <csignal>
#include "pmi_server/protocol/reports.hpp"
#include "tests/unit/pmi_server/simulation.hpp"

namespace berth::pmi {
namespace {

class RankMonitors : public testing::Test {
  protected:
    RankMonitors() { monitor.open_step("step", std::nullopt); }

    // What the hub hears of within `duration`.
    std::vector<std::string> deaths_within(std::chrono::milliseconds duration) {
        job.run(duration);
        std::vector<std::string> lines;
        for (const Death& death : std::exchange(deaths, {}))
            lines.push_back(describe_ranks({death.rank}, death.node).at(0));
        return lines;
    }

    Simulation job;
    std::vector<Death>& deaths = job.record<Death>(kOwnHub);
    std::vector<Notice>& notices = job.record<Notice>(kOwnHub);
    RankMonitor monitor{job, job.mailbox({kStep, 0}), "n0", {0, 1}};
};

TEST_F(RankMonitors, ARankThatFinalizedOrIsNoPmiProgramHasNotDied) {
    monitor.set_state(0, RankState::finalized);
    monitor.task_exited(0, exited(3));
    monitor.task_exited(1, 0);
    EXPECT_THAT(deaths_within(1min), IsEmpty());
}

TEST_F(RankMonitors, AnyOtherExitIsADeathAndIsReportedOnce) {
    monitor.set_state(0, RankState::running);
    monitor.task_exited(0, 0);
    monitor.task_exited(0, SIGKILL);
    monitor.set_state(0, RankState::dropped);
    monitor.task_exited(1, exited(2));
    EXPECT_THAT(deaths_within(1min),
                ElementsAre("rank 0 on n0: died with exit status 0, without finalizing",
                            "rank 1 on n0: died with exit status 2, and never connected"));
}

TEST_F(RankMonitors, AClosedConnectionWaitsASecondForTheTasksStatus) {
    monitor.set_state(0, RankState::dropped);
    EXPECT_THAT(deaths_within(999ms), IsEmpty());
    monitor.task_exited(0, SIGSEGV);
    EXPECT_THAT(deaths_within(1min), ElementsAre(HasSubstr("died of signal 11")));
}

TEST_F(RankMonitors, AWrapperThatOutlivesItsRankIsNewsOnlyIfItFails) {
    for (const int rank : {0, 1}) monitor.set_state(rank, RankState::dropped);
    EXPECT_EQ(deaths_within(1s).size(), 2U);
    monitor.task_exited(0, 0);
    monitor.task_exited(1, exited(1));
    EXPECT_THAT(deaths_within(1min),
                ElementsAre(HasSubstr("rank 1 on n0: died with exit status 1")));
}

TEST_F(RankMonitors, ARankThatConnectsAgainInTimeHasNotDied) {
    monitor.set_state(0, RankState::dropped);
    monitor.set_state(0, RankState::running);
    EXPECT_THAT(deaths_within(1min), IsEmpty());
}

TEST_F(RankMonitors, TheEndOfTheStepEndsEveryRankAndKeepsTheStatusesThatAreKnown) {
    monitor.task_exited(0, SIGKILL);
    monitor.end_all();
    EXPECT_EQ(monitor.ranks().at(0).wait_status, SIGKILL);
    EXPECT_EQ(monitor.ranks().at(1).wait_status, 0);
}

TEST_F(RankMonitors, ASpawnedStepTellsItsParentOfTheFirstConnection) {
    const auto& heard = job.record<ChildConnected>({5, kHub});
    monitor.open_step("child", 5);
    for (const int rank : {0, 1}) monitor.set_state(rank, RankState::running);
    job.run();
    EXPECT_EQ(heard.size(), 1U);
}

TEST_F(RankMonitors, AFailedStepEndsThoseThatAreStillConnectedToIt) {
    const auto after = [this](const std::vector<Operation>& operations, const std::string& failed,
                              bool survive) {
        for (const Operation operation : operations)
            monitor.note_collective(
                {operation, "", {{kStep, RankSet::all()}, {2, RankSet::all()}}});
        monitor.step_gone({2, failed}, survive);
        job.run();
        return std::exchange(notices, {});
    };
    using enum Operation;
    EXPECT_THAT(after({connect}, "other", false), ElementsAre(IsNotice("connected to other", 1)));
    EXPECT_THAT(after({connect}, "other", true), IsEmpty());
    EXPECT_THAT(after({connect}, "", false), IsEmpty());
    EXPECT_THAT(after({connect, disconnect}, "other", false), IsEmpty());
    EXPECT_THAT(after({connect, fence}, "other", false), IsEmpty());
    EXPECT_THAT(after({}, "other", false), IsEmpty());
}

}  // namespace
}  // namespace berth::pmi
