// The storage of a real node: its state folder, its driver and its log. Each is used from a thread
// of its own, so one that hangs costs the step its timeout once, and leaves the others working.
#pragma once

#include "common/io_thread.hpp"
#include "reservation/ledger/ledger.hpp"
#include "reservation/planner/queue.hpp"
#include "spank/keeper/step.hpp"
#include "spank/keeper/storage.hpp"

namespace berth::keeper {

class NodeStorage final : public Storage {
  public:
    NodeStorage(Step& step, IoThread& state);

    // What the entries that the step stores live as long as. A promise also names the processes.
    void set_lifetimes(Scope step, Scope job, std::vector<Process> processes);
    const Scope& step_scope() const { return step_scope_; }

    Result<std::unique_ptr<Transaction>> begin() override;
    Result<std::unique_ptr<const Transaction>> peek() override;
    void drop_later(const StepEntry& step) override;
    bool drop_ended_jobs() override;
    void record(Decision decision) override;
    void update_metrics() override;

    // The step is its job's last, unless another of the job's still runs here.
    void end_job();

    // Reads the ledger, without its lock.
    void look();
    // As of the last look or transaction.
    Queue queue() const;
    void wake_next(const std::string& after_pipe = "");

    // Gives the log and the metrics a last chance, if they are held up.
    void flush();

  private:
    class Locked;
    using Clock = std::chrono::steady_clock;

    enum class Access { read, write };

    Result<std::unique_ptr<Locked>> lock(Access access = Access::write);
    Result<std::unique_ptr<Transaction>> open(Access access);
    void remember(Reading reading);
    void note_doubts(const Reading& reading);
    bool may_ask() const;
    void write_metrics(std::optional<Decision> decision);

    Step& step_;
    IoThread& state_;
    IoThread log_, metrics_;
    std::shared_ptr<Ledger> ledger_;  // Only the state thread uses it.
    Scope step_scope_, job_scope_;
    std::vector<Process> processes_;

    std::shared_ptr<const Holdings> holdings_;  // Null until the ledger has been read.
    std::set<uint32_t> doubtful_jobs_;          // Other than this one.
    Clock::time_point next_question_;
    std::chrono::seconds question_pause_{};
};

}  // namespace berth::keeper
