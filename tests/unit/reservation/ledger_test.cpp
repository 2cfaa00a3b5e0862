#include "reservation/ledger/ledger.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "common/subprocess.hpp"
#include "reservation/ledger/decision.hpp"
#include "reservation/ledger/ledger_format.hpp"
#include "reservation/ledger/processes.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth {

class LedgerTest : public testing::Test {
  protected:
    void SetUp() override {
        task = start_helper({{"/bin/sleep", "600"}}).value();
        while (::getpgid(task) != task) ::sched_yield();
        step = {.job = 7,
                .step = 1,
                .uid = ::getuid(),
                .group = task,
                .tasks = {find_process(task).value()},
                .grant = {.contexts = {{"hfi1_0", 4}}}};
        Ledger ledger = locked();
        ASSERT_TRUE(ledger.store(job));
        ASSERT_TRUE(ledger.store(step, "{}"));
    }
    void TearDown() override { end_task(); }
    void end_task() {
        if (task > 0) reap(std::exchange(task, 0), {});
    }
    Ledger locked() {
        Ledger ledger(folder.path(), devices);
        EXPECT_TRUE(ledger.lock());
        return ledger;
    }
    Holdings reopened() { return Ledger(folder.path(), devices).lock().value().holdings; }

    ScratchFolder folder;
    std::vector<Device> devices{{.name = "hfi1_0", .hfi = true, .contexts = 6}};
    JobEntry job{.job = 7, .uid = 5, .quota = {.contexts = {{"hfi1_0", 6}}}, .asked = 6};
    StepEntry step;
    pid_t task = 0;
};

TEST_F(LedgerTest, WhatIsStoredReadsBackWithAndWithoutTheLock) {
    for (const Holdings& holdings : {reopened(), read_ledger(folder.path(), devices).value()}) {
        EXPECT_EQ(holdings.jobs, std::vector{job});
        EXPECT_EQ(holdings.steps, std::vector{step});
    }
}

TEST_F(LedgerTest, AGrantGoesWithItsLastProcessAndThePromiseStays) {
    end_task();
    const Holdings holdings = reopened();
    EXPECT_THAT(holdings.steps, testing::IsEmpty());
    EXPECT_EQ(holdings.jobs.size(), 1);
    EXPECT_FALSE(std::filesystem::exists(grant_path(folder.path(), step)));
}

TEST_F(LedgerTest, AClaimIsKeptBesideItsStepsGrantWithEveryField) {
    StepEntry claim = step;
    claim.group = claim_group(1);
    claim.grant.contexts = {{"hfi1_0", 2}};
    claim.launch = 1;
    claim.promised = claim.opened = claim.lapsed = true;
    claim.queued_ms = 1'800'000'000'000;
    claim.wants.qps = {{"rxe0", 3}};
    claim.key_hash = UINT32_MAX;
    claim.sharing_groups = {{"hfi1_0", {1, 4}}};
    ASSERT_TRUE(locked().store(claim));
    EXPECT_EQ(reopened().steps, (std::vector{step, claim}));
}

TEST_F(LedgerTest, AnEntryThatShrinksLeavesOneFile) {
    const std::string before = folder.path() + "/ledger/" + file_name(step);
    step.grant = {};
    ASSERT_TRUE(locked().store(step));
    EXPECT_FALSE(std::filesystem::exists(before));
    EXPECT_EQ(reopened().steps, std::vector{step});
}

TEST_F(LedgerTest, OfTwoFilesThatAKilledWriterLeftTheLargerCounts) {
    StepEntry smaller = step;
    smaller.grant.contexts = {{"hfi1_0", 1}};
    folder.write("ledger/" + file_name(smaller), "");
    EXPECT_EQ(reopened().steps, std::vector{step});
}

TEST_F(LedgerTest, AReusedPidKeepsNoGrantAlive) {
    ++step.tasks[0].started;
    ASSERT_TRUE(locked().store(step));
    EXPECT_THAT(reopened().steps, testing::IsEmpty());
}

TEST_F(LedgerTest, ADamagedGrantStillCountsUntilItsProcessesEnd) {
    for (const char* damage : {"", "\xff{[", "{\"version\":99}", "[1]"}) {
        folder.write("ledger/" + file_name(step), damage);
        folder.write("ledger/stray", damage);
        EXPECT_EQ(reopened().granted().contexts, step.grant.contexts);
    }
    end_task();
    locked().drop_job(job.job);
    for (const char* part : {"/ledger", "/grants", "/promises"})
        EXPECT_TRUE(std::filesystem::is_empty(folder.path() + part)) << part;
}

TEST_F(LedgerTest, APromiseThatCannotBeReadStillCountsUntilItsJobIsDropped) {
    const std::string file = folder.path() + "/ledger/" + file_name(job);
    const auto expect_it_to_count = [&] {
        const Holdings holdings = reopened();
        ASSERT_THAT(holdings.jobs, testing::SizeIs(1));
        EXPECT_EQ(std::pair(holdings.jobs[0].uid, holdings.jobs[0].quota),
                  std::pair(job.uid, job.quota));
    };
    for (const char* damage : {"", "\xff{[", "{\"version\":2}"}) {
        folder.write("ledger/" + file_name(job), damage);
        expect_it_to_count();
    }
    ::unlink(file.c_str());
    ASSERT_EQ(::mkfifo(file.c_str(), 0600), 0);
    expect_it_to_count();
    locked().drop_job(job.job);
    EXPECT_THAT(reopened().jobs, testing::IsEmpty());
}

TEST_F(LedgerTest, EntriesOfALaterVersionCountWhole) {
    const auto later = [](std::string text) {
        return text.replace(text.find("\"version\":1"), 11, R"("version":2,"more":0)");
    };
    folder.write("ledger/" + file_name(job), later(entry_text(job, boot_id())));
    folder.write("ledger/" + file_name(step), later(entry_text(step, boot_id())));
    EXPECT_EQ(reopened().jobs, std::vector{job});
    EXPECT_EQ(reopened().steps, std::vector{step});
}

TEST_F(LedgerTest, AReaderThatRemembersSeesEachChangeOfAnother) {
    Ledger reader(folder.path(), devices);
    for (int ranks = 1; ranks < 50; ++ranks) {
        step.ranks = ranks;
        ASSERT_TRUE(locked().store(step));
        EXPECT_EQ(reader.lock().value().holdings.steps, std::vector{step});
        reader.unlock();
    }
}

TEST_F(LedgerTest, AGrantFromAnotherPidNamespaceStaysUntilItsJobIsDropped) {
    end_task();
    step.scope.pid_namespace = 1;
    ASSERT_TRUE(locked().store(step));
    const Reading reading = Ledger(folder.path(), devices).lock().value();
    EXPECT_EQ(reading.holdings.granted(), step.grant);
    EXPECT_THAT(reading.doubtful_jobs, testing::ElementsAre(step.job));
    locked().drop_job(step.job);
    EXPECT_THAT(reopened().steps, testing::IsEmpty());
}

TEST_F(LedgerTest, WhereThereIsACgroupItAloneSaysHowLongAGrantAndAPromiseLive) {
    const std::string events = "scope/job_7/step_1/user/cgroup.events";
    const std::string cgroup = folder.path() + "/scope/job_7/step_1/user";
    std::filesystem::create_directories(cgroup);
    folder.write(events, "populated 1\nfrozen 1\n");
    step.scope = job.scope = scope_in(cgroup);
    end_task();
    ASSERT_TRUE(locked().store(step));
    ASSERT_TRUE(locked().store(job));
    const Reading reading = Ledger(folder.path(), devices).read().value();
    EXPECT_EQ(reading.holdings.steps, std::vector{step});
    EXPECT_THAT(reading.suspended_jobs, testing::ElementsAre(step.job));
    EXPECT_THAT(reading.doubtful_jobs, testing::IsEmpty());

    StepEntry claim = step;
    claim.launch = 1;
    EXPECT_EQ(life_of(claim), Life::ended);
    folder.write(events, "populated 0\nfrozen 0\n");
    EXPECT_EQ(life_of(step), Life::ended);
    EXPECT_EQ(life_of(job), Life::running);
    std::filesystem::remove_all(folder.path() + "/scope/job_7");
    EXPECT_EQ(life_of(job), Life::ended);
    // A reader that cannot see Slurm's cgroups at all must not take that for the job's end.
    std::filesystem::remove_all(folder.path() + "/scope");
    EXPECT_EQ(life_of(job), Life::unknown);
}

TEST_F(LedgerTest, AnEntryFromBeforeARebootIsDropped) {
    folder.write("ledger/" + file_name(job), entry_text(job, "another boot"));
    EXPECT_THAT(reopened().jobs, testing::IsEmpty());
}

TEST_F(LedgerTest, AFolderThatOthersCanWriteIsNotUsed) {
    ::chmod(folder.path().c_str(), 0777);
    EXPECT_THAT(Ledger(folder.path(), devices).lock().error().message,
                testing::HasSubstr("nobody else may write"));
}

// These texts are what version 1 stored. Every later release must still read them.
TEST(StoredFormats, VersionOneOpensWhole) {
    EXPECT_EQ(parse_job(R"({"version":1,"boot":"b","job":7,"uid":5,"asked":2,"claims":[{"process":
        {"pid":9,"started":3},"fd":4,"unit":0,"group":""}],
        "quota":{"contexts":{"hfi1_0":2},"qps":{},"verbs_objects":{}}})",
                        "b")
                  .value(),
              (JobEntry{7, 5, {{{"hfi1_0", 2}}}, 2, {{{9, 3}, 4, 0, ""}}}));
    EXPECT_EQ(parse_step(R"({"version":1,"boot":"b","job":7,"step":1,"uid":5,"group":9,"since":8,
        "tasks":[{"pid":9,"started":3}],"ranks":1,"waiting":false,"cpus":[2],
        "grant":{"contexts":{},"qps":{"rxe0":6},"verbs_objects":{}}})",
                         "b")
                  .value(),
              (StepEntry{7, 1, 5, 9, {{9, 3}}, 8, 1, false, {{}, {{"rxe0", 6}}}, {2}}));
    const Decision decision = parse_decision(R"({"version":1,"time":8,"node":"n0","job":7,"step":1,
        "run":0,"array_task":"",
        "uid":5,"partition":"","mode":"observe","outcome":"never","nodes":2,"ranks":9,"quota":2,
        "grant":{"contexts":{},"qps":{},"verbs_objects":{}},"sharers":0,"waited_ms":0,
        "limit":"contexts","reason":"r","options":["--exclusive"],"verdict":"","devices":[{"name":
        "hfi1_0","active":true,"contexts":6,"usable":6,"quotas":2,"granted":0,"open":0,"qps":0,
        "qps_granted":0}]})")
                                  .value();
    EXPECT_EQ(std::tuple(decision.mode, decision.outcome, decision.devices.at(0).quotas),
              std::tuple(Mode::observe, StepOutcome::never, 2));
    EXPECT_EQ(parse_decision(to_json(decision)).value(), decision);
}

TEST(StoredFormats, AUsersTextStaysOnOneLineOfTheLog) {
    const std::string line = to_json(Decision{.verdict = "a\n\"}\xff"});
    EXPECT_EQ(line.find('\n'), line.size() - 1);
    EXPECT_EQ(parse_decision(line).value().verdict, "a\n\"}\xef\xbf\xbd");
}

}  // namespace berth
