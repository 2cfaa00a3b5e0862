// A node for keepers to run on: its devices and their driver, a ledger, a log and a clock.
#pragma once

#include <list>

#include "tests/unit/keeper/simulated_step.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth::keeper {

using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Of a pointer to a Rank.
MATCHER(IsOpen, "") {
    return !arg->waits() && !arg->endpoints.empty();
}
MATCHER(Waits, "") {
    return arg->waits();
}
MATCHER_P(ExitsWith, code, "") {
    return !arg->waits() && arg->answer.exit_code == code;
}

class SimulatedNode {
  public:
    // It has 16 cores in two packages, and HFI i is in package i.
    explicit SimulatedNode(
        const std::vector<int>& contexts = {6},
        std::unique_ptr<TestLedger> its_ledger = std::make_unique<MemoryLedger>())
        : inventory(TestNode(make_topology(2, 8), contexts).inventory),
          ledger(std::move(its_ledger)) {}

    void add_verbs_device(int qps) { inventory.devices.push_back({.name = "rxe0", .qps = qps}); }

    // The keeper is there, and has not yet started the tasks.
    SimulatedStep& prepare(const StepSpec& spec) { return steps.emplace_back(*this, spec); }
    // A step that is declared and does not fit waits, or else ends.
    SimulatedStep& start(const StepSpec& spec);
    // Another user's job, with a step that holds this many contexts until it ends.
    SimulatedStep& occupy(int contexts);

    // Has every launch that waits look again.
    void wake();
    // Does that, and runs the keepers' timers in order.
    void pass(std::chrono::milliseconds time);

    // What the ledger keeps from a newcomer, and what the driver shows open, on all devices.
    Resources held();
    int contexts_held() { return total_of(held().contexts); }
    int contexts_open() const;
    std::vector<HfiUser> hfi_users() const;
    std::vector<Device> devices_now() const;

    std::vector<StepOutcome> outcomes_of(uint32_t job) const;

    Inventory inventory;
    std::vector<std::string> policy;
    std::unique_ptr<TestLedger> ledger;
    Amounts open_outside;  // By programs that are not of any step.
    std::set<uint32_t> ended_unseen;
    std::vector<Decision> log;
    int64_t now_ms = 1'800'000'000'000;
    std::list<SimulatedStep> steps;

    bool is_unreadable = false;  // The ledger.
    bool is_full = false;        // Its file system.
    std::function<void()> after_each_write;
};

}  // namespace berth::keeper
