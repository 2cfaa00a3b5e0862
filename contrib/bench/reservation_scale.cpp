// reservation_scale: times the planner and the ledger at their usual size and at ten times that,
// and prints the medians as JSON, in milliseconds.
#include <filesystem>

#include "common/file.hpp"
#include "common/subprocess.hpp"
#include "contrib/bench/berth_bench.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/ledger/ledger.hpp"
#include "reservation/ledger/ledger_format.hpp"
#include "reservation/ledger/processes.hpp"

namespace berth {
namespace {

template <class Work>
double milliseconds(Work work) {
    return 1000 * bench::median_seconds(21, 1, [&](int64_t count) {
               while (count-- > 0) work();
           });
}

// 128 cores of two threads in two packages, and enough HFIs for 4,000 ranks.
Inventory large_node() {
    Inventory node{.node = "n0", .schedulable_cores = 128};
    for (int core = 0; core < 128; ++core)
        node.topology.cores.push_back({{core, core + 128}, core / 64});
    for (int unit = 0; unit < 8; ++unit) {
        node.devices.push_back({fmt::format("hfi1_{}", unit), true, unit, true, 160, 160, 131072,
                                node.topology.cores[static_cast<size_t>(unit) * 16].cpus});
    }
    return node;
}

// The plan, and every rank's variables.
double time_planner(const Inventory& node, int ranks) {
    const Policy policy;
    const Holdings holdings;
    const StepRequest request = plain_request(ranks, 128, 2);
    return milliseconds([&] {
        const Grant grant =
            plan_step({node, policy, holdings, {1, 0, 128, true}}, request).outcome.value();
        for (size_t rank = 0; rank < grant.ranks.size(); ++rank) rank_exports(grant, rank, {});
    });
}

// What one more step costs: read, check every step's processes, lock, plan, store and drop.
double time_ledger(const Inventory& node, uint32_t steps) {
    std::string folder = "/dev/shm/berth-bench-XXXXXX";
    if (::mkdtemp(folder.data()) == nullptr) std::abort();
    std::vector<pid_t> tasks;
    const auto entry_for = [&](uint32_t job, pid_t task) {
        return StepEntry{job, 0,     ::getuid(),        task, {find_process(task).value()}, 0,
                         1,   false, {{{"hfi1_0", 1}}}, {0}};
    };
    if (!Ledger(folder, node.devices).lock()) std::abort();  // It makes the folders.
    for (uint32_t job = 1; job <= steps; ++job) {
        tasks.push_back(start_helper({{"/bin/sleep", "600"}}).value());
        const StepEntry entry = entry_for(job, tasks.back());
        if (!replace_file(folder + "/ledger/" + file_name(entry), entry_text(entry, boot_id()),
                          0644))
            std::abort();
    }
    const Policy policy;
    const StepEntry newcomer = entry_for(steps + 1, tasks[0]);
    const double taken = milliseconds([&] {
        Ledger ledger(folder, node.devices);
        const Holdings holdings = ledger.lock().value().holdings;
        const Plan plan =
            plan_step({node, policy, holdings, {newcomer.job, 0, 8, true}}, plain_request(8, 8, 2));
        if (holdings.steps.size() != steps ||
            !ledger.store(newcomer, to_json(plan.outcome.value()))) {
            std::abort();
        }
        ledger.drop(newcomer);
    });
    for (const pid_t task : tasks) reap(task, {});
    std::filesystem::remove_all(folder);
    return taken;
}

}  // namespace
}  // namespace berth

int main() {
    const berth::Inventory node = berth::large_node();
    fmt::print(R"({{"planner": {{"400": {}, "4000": {}}}, "ledger": {{"100": {}, "1000": {}}}}})"
               "\n",
               berth::time_planner(node, 400), berth::time_planner(node, 4000),
               berth::time_ledger(node, 100), berth::time_ledger(node, 1000));
}
