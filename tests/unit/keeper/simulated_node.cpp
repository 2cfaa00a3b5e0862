#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {

SimulatedStep& SimulatedNode::start(const StepSpec& spec) {
    SimulatedStep& step = prepare(spec);
    step.start_tasks();
    return step;
}

SimulatedStep& SimulatedNode::occupy(int contexts) {
    return start({.job = static_cast<uint32_t>(900 + steps.size()),
                  .step = 0,
                  .tasks = contexts,
                  .options = {{"hfi-contexts", std::to_string(contexts)}}});
}

void SimulatedNode::wake() {
    for (SimulatedStep& step : steps) step.wake();
}

void SimulatedNode::pass(std::chrono::milliseconds time) {
    wake();
    const int64_t until_ms = now_ms + time.count();
    for (;;) {
        SimulatedStep* first = nullptr;
        int64_t first_ms = until_ms + 1;
        for (SimulatedStep& step : steps) {
            if (const int64_t due = step.due_ms().value_or(first_ms); due < first_ms) {
                first = &step;
                first_ms = due;
            }
        }
        if (first == nullptr) break;
        now_ms = std::max(now_ms, first_ms);
        first->tick();
    }
    now_ms = until_ms;
}

Resources SimulatedNode::held() {
    Resources sum;
    for (const auto& [job, its] : ledger->read().held_by_job()) sum = sum + its.resources;
    return sum;
}

int SimulatedNode::contexts_open() const {
    int open = 0;
    for (const Device& device : devices_now()) open += device.contexts - device.free;
    return open;
}

std::vector<HfiUser> SimulatedNode::hfi_users() const {
    std::vector<HfiUser> users;
    for (const SimulatedStep& step : steps) {
        for (const Rank& rank : step.ranks) {
            for (const SimulatedEndpoint& endpoint : rank.endpoints) {
                for (const int unit : endpoint.units)
                    users.push_back({step.step.job.uid, unit, rank.lineage});
            }
        }
    }
    return users;
}

std::vector<Device> SimulatedNode::devices_now() const {
    Resources open{open_outside};
    for (const SimulatedStep& step : steps) open = open + step.in_use();
    std::vector<Device> devices = inventory.devices;
    for (Device& device : devices)
        device.free = std::max(0, device.contexts - amount_on(open.contexts, device.name));
    return devices;
}

std::vector<StepOutcome> SimulatedNode::outcomes_of(uint32_t job) const {
    std::vector<StepOutcome> outcomes;
    for (const Decision& decision : log) {
        if (decision.job == job) outcomes.push_back(decision.outcome);
    }
    return outcomes;
}

}  // namespace berth::keeper
