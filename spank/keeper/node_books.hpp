// The books of a real node: its state folder, its driver and its log.
#pragma once

#include "spank/keeper/books.hpp"
#include "spank/keeper/step.hpp"

namespace berth::keeper {

class NodeBooks final : public Books {
  public:
    explicit NodeBooks(Step& step) : step_(step) {}

    // A promise that the step stores names these.
    void set_processes(std::vector<Process> processes) { processes_ = std::move(processes); }

    Result<std::unique_ptr<Transaction>> begin() override;
    bool drop_ended_jobs() override;
    void record(Decision decision) override;
    void update_metrics() override;

  private:
    class Locked;

    Result<> refresh_devices();

    Step& step_;
    std::vector<Process> processes_;
    std::vector<uint32_t> idle_jobs_;  // Those with a promise and no sign of life.
    bool has_asked_controller_ = false;
    std::optional<std::vector<DeviceUse>> use_;  // As of the last transaction.
};

// The job is over on this node.
Result<> end_job(const Policy& policy, uint32_t job);

}  // namespace berth::keeper
