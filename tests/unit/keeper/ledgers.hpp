// A ledger with the processes that keep its entries alive: made up, or the real ones.
#pragma once

#include <gtest/gtest.h>

#include <set>

#include "common/subprocess.hpp"
#include "reservation/ledger/ledger.hpp"
#include "reservation/ledger/processes.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth::keeper {

class TestLedger {
  public:
    virtual ~TestLedger() = default;
    virtual Process start_process() = 0;
    virtual void end_process(const Process& process) = 0;

    // Without the entries whose processes have all ended.
    virtual Holdings read() = 0;
    virtual void store(const JobEntry& job) = 0;
    virtual void store(const StepEntry& step, std::string_view grant_json) = 0;
    virtual void drop(const StepEntry& step) = 0;
    virtual void drop_job(uint32_t job) = 0;
    virtual bool is_empty() = 0;
};

class MemoryLedger final : public TestLedger {
  public:
    Process start_process() override { return {*alive_.insert(next_pid_++).first, 1}; }
    void end_process(const Process& process) override { alive_.erase(process.pid); }

    Holdings read() override {
        std::erase_if(holdings_.steps, [this](const StepEntry& step) {
            return std::none_of(step.tasks.begin(), step.tasks.end(),
                                [this](const Process& task) { return alive_.contains(task.pid); });
        });
        return holdings_;
    }
    void store(const JobEntry& job) override { holdings_.put(job); }
    void store(const StepEntry& step, std::string_view /*grant_json*/) override {
        holdings_.put(step);
    }
    void drop(const StepEntry& step) override { holdings_.erase(step); }
    void drop_job(uint32_t job) override {
        std::erase_if(holdings_.jobs, [&](const JobEntry& entry) { return entry.job == job; });
    }
    bool is_empty() override { return read().steps.empty() && holdings_.jobs.empty(); }

  private:
    Holdings holdings_;
    std::set<pid_t> alive_;
    pid_t next_pid_ = 100;
};

class DiskLedger final : public TestLedger {
  public:
    ~DiskLedger() override {
        for (const pid_t pid : alive_) reap(pid, {});
    }

    Process start_process() override {
        const pid_t pid = start_helper({{"/bin/sleep", "600"}}).value();
        alive_.insert(pid);
        return find_process(pid).value();
    }
    void end_process(const Process& process) override {
        if (alive_.erase(process.pid) > 0) reap(process.pid, {});
    }

    Holdings read() override { return Ledger(folder_.path(), {}).lock().value().holdings; }
    void store(const JobEntry& job) override { EXPECT_TRUE(open().store(job)); }
    void store(const StepEntry& step, std::string_view grant_json) override {
        EXPECT_TRUE(open().store(step, grant_json));
    }
    void drop(const StepEntry& step) override { open().drop(step); }
    void drop_job(uint32_t job) override { open().drop_job(job); }
    bool is_empty() override {
        open();
        return std::filesystem::is_empty(folder_.path() + "/ledger") &&
               std::filesystem::is_empty(folder_.path() + "/grants");
    }

  private:
    Ledger open() {
        Ledger ledger(folder_.path(), {});
        EXPECT_TRUE(ledger.lock());
        return ledger;
    }

    ScratchFolder folder_;
    std::set<pid_t> alive_;
};

}  // namespace berth::keeper
