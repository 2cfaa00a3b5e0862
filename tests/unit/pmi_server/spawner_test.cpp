#include "pmi_server/hub/spawner.hpp"
#include <sysexits.h>
#include <csignal>
#include "tests/unit/pmi_server/simulation.hpp"

namespace berth::pmi {
namespace {

// The allocation has three CPUs on each of two_nodes(), so two are free.
class Spawners : public testing::Test, private SpawnHost {
  protected:
    struct Srun {
        std::vector<std::string> arguments;
        Environment environment;
        std::function<void(int)> exit;
        std::vector<int> signals;
    };

    const std::string& spawn(int count, bool by_mpi = false) {
        const SpawnContext child{.apps = {{.program = "/bin/work", .count = count}},
                                 .parent_rank = 1};
        return job.ask({kStep, 0}, kOwnHub, Spawn{.child = child, .by_mpi = by_mpi});
    }

    // The hub of that srun calls its parent, as step 100 + index.
    const std::string& start(size_t index) {
        const StepId step = 100 + index;
        layouts[step] = {"child", {{"n0", {{0, 1}}}}};
        const auto origin = read_spawn_origin(sruns.at(index).environment).value();
        return job.ask({step, kHub}, {origin.parent, kHub}, ChildStarted{origin.spawn});
    }

    void connect(size_t index) { job.mailbox({100 + index, 0}).send(kOwnHub, ChildConnected{}); }

    void end(size_t index, int exit_code) {
        layouts.erase(100 + index);
        sruns.at(index).exit(exit_code);
        job.run();
    }

    Simulation job;
    std::map<StepId, Layout> layouts = {{kStep, two_nodes()}};
    std::optional<std::string> folder = "/tmp/two words";
    bool lookup_is_open = false, srun_is_missing = false;
    std::deque<Srun> sruns;
    std::vector<std::string> said;
    std::vector<Notice>& notices = job.record<Notice>(kOwnHub);
    HubSetup setup{
        .job = 7,
        .job_key = "key",
        .environment = {{"SLURM_JOB_NODELIST", "n[0-1]"}, {"SLURM_JOB_CPUS_PER_NODE", "3(x2)"}},
        .say = [this](const std::string& text) { said.push_back(text); }};
    Spawner spawner{job, job.mailbox(kOwnHub), *this, setup};

  private:
    void join_peers(Task done) override { done(); }
    std::optional<std::string> reachable_at() const override { return folder; }
    const Layout* layout_of(StepId step) const override {
        return layouts.contains(step) ? &layouts.at(step) : nullptr;
    }
    bool has_open_lookup(const Address&) const override { return lookup_is_open; }

    std::vector<StepId> peer_steps() const override {
        std::vector<StepId> steps;
        for (const auto& [step, layout] : layouts) {
            if (step != kStep) steps.push_back(step);
        }
        return steps;
    }

    Result<Signaller> start_srun(std::vector<std::string> arguments, const Environment& environment,
                                 std::function<void(int)> on_exit) override {
        if (srun_is_missing) return fail("cannot run srun");
        Srun& srun = sruns.emplace_back(Srun{arguments, environment, on_exit});
        return [&srun](int number) { srun.signals.push_back(number); };
    }
};

TEST_F(Spawners, AnswerOnlyOnceTheNewStepHasStarted) {
    const auto& answer = spawn(2);
    ASSERT_EQ(sruns.size(), 1U);
    EXPECT_THAT(sruns[0].arguments, testing::IsSupersetOf({"--jobid=7", "--nodelist=n0,n1"}));
    EXPECT_EQ(sruns[0].environment.at("SLURM_BERTH_JOB_KEY"), "key");
    EXPECT_EQ(read_spawn_origin(sruns[0].environment).value().contact_folder, folder);
    job.run(10min);
    EXPECT_EQ(answer, "no answer");
    EXPECT_EQ(decode<SpawnContext>(start(0)).value().parent_rank, 1);
    EXPECT_EQ(answer, "child");
    EXPECT_TRUE(spawner.has_spawned(100));
}

TEST_F(Spawners, TurnAwayAStepThatTheyDoNotExpect) {
    spawn(1);
    start(0);
    EXPECT_EQ(start(0), "not found");
    EXPECT_EQ(job.ask({100, kHub}, kOwnHub, ChildStarted{99}), "not found");
}

TEST_F(Spawners, RefuseAtOnceWhatNoEndingCouldMakeRoomFor) {
    EXPECT_EQ(spawn(3), "no room");
    EXPECT_THAT(said, ElementsAre(HasSubstr("rank 1 cannot spawn: 3 ranks of '/bin/work'")));
    EXPECT_THAT(sruns, IsEmpty());
    setup.environment["SLURM_OVERCOMMIT"] = "1";
    spawn(3);
    EXPECT_EQ(sruns.size(), 1U);
}

TEST_F(Spawners, CountTheJobsOtherStepsAndEachChildOnce) {
    spawn(1);
    start(0);
    spawn(1);
    EXPECT_THAT(sruns.at(1).arguments, testing::Contains("--nodelist=n1"));
    end(0, 0);
    end(1, 1);
    layouts[2] = {"other", {{"n1", {{0, 1}}}}};
    EXPECT_EQ(spawn(2), "no room");
}

TEST_F(Spawners, UseTheRoomOfASiblingThatEndsInTime) {
    spawn(2);
    start(0);
    const auto& second = spawn(2);
    job.run(10s - 1ms);
    EXPECT_EQ(sruns.size(), 1U);
    end(0, 0);
    job.run(10min);
    start(1);
    EXPECT_EQ(second, "child");
}

TEST_F(Spawners, GiveUpOnASiblingThatRunsOn) {
    spawn(2);
    const auto& second = spawn(1);
    job.run(10s);
    EXPECT_EQ(second, "no room");
}

TEST_F(Spawners, LetAStepWaitForContextsOnlyIfASiblingMayHoldThem) {
    spawn(1);
    start(0);
    const auto& second = spawn(1);
    EXPECT_THAT(sruns.at(0).arguments, testing::Contains("--berth-wait=0"));
    EXPECT_THAT(sruns.at(1).arguments, testing::Contains("--berth-wait=10"));
    end(1, EX_TEMPFAIL);
    EXPECT_EQ(second, "no room");
    EXPECT_THAT(said, ElementsAre(HasSubstr("the job's quota")));
}

TEST_F(Spawners, SayWhyAStepDidNotStart) {
    const auto& refused = spawn(1);
    end(0, EX_UNAVAILABLE);
    EXPECT_EQ(refused, "no room");
    const auto& failed = spawn(1);
    end(1, 2);
    EXPECT_EQ(failed, "did not start");
    srun_is_missing = true;
    EXPECT_EQ(spawn(1), "did not start");
    folder.reset();
    EXPECT_EQ(spawn(1), "did not start");
    EXPECT_THAT(said,
                ElementsAre(HasSubstr("quota"), HasSubstr("exited with status 2"),
                            HasSubstr("cannot run srun"), HasSubstr("could not reach this one")));
    EXPECT_THAT(notices, IsEmpty());
}

TEST_F(Spawners, EndTheParentOfAChildThatFailsUnlessItIsToSurvive) {
    for (const size_t index : {0, 1}) {
        spawner.set_survive(index == 1);
        spawn(1);
        start(index);
        end(index, 3);
    }
    EXPECT_THAT(notices, ElementsAre(IsNotice("status 3, which ends its parent.", 3),
                                     IsNotice("status 3.", std::nullopt)));
}

TEST_F(Spawners, MissAnInitOnlyIfTheParentWaitsForIt) {
    const auto complaints = [this](bool by_mpi, bool connects) {
        spawn(1, by_mpi);
        start(sruns.size() - 1);
        end(sruns.size() - 1, 0);
        if (connects) connect(sruns.size() - 1);  // The news may come after the exit.
        job.run(2s);
        return std::exchange(notices, {});
    };
    const auto one = ElementsAre(IsNotice("'/bin/work' exited without MPI_Init", 1));
    EXPECT_THAT(complaints(false, false), IsEmpty());
    EXPECT_THAT(complaints(true, true), IsEmpty());
    EXPECT_THAT(complaints(true, false), one);
    lookup_is_open = true;
    EXPECT_THAT(complaints(false, false), one);
}

TEST_F(Spawners, FinishAtOnceWithNoChildren) {
    bool done = false;
    spawner.finish(5s, [&] { done = true; });
    EXPECT_TRUE(done);
}

TEST_F(Spawners, TerminateAndThenKillTheChildrenThatOutliveTheirParent) {
    spawn(1);
    spawn(1);
    bool done = false;
    spawner.finish(5s, [&] { done = true; });
    EXPECT_EQ(spawn(1), "did not start");
    end(0, 1);
    job.run(5s - 1ms);
    EXPECT_THAT(sruns[1].signals, IsEmpty());
    job.run(1ms);
    EXPECT_THAT(sruns[1].signals, ElementsAre(SIGTERM));
    job.run(10s);
    EXPECT_THAT(sruns[1].signals, ElementsAre(SIGTERM, SIGKILL));
    EXPECT_FALSE(done);
    end(1, 137);
    EXPECT_TRUE(done);
    EXPECT_THAT(sruns[0].signals, IsEmpty());
    EXPECT_THAT(said, ElementsAre("ending 1 spawned step with the parent."));
    EXPECT_THAT(notices, IsEmpty());
}

}  // namespace
}  // namespace berth::pmi
