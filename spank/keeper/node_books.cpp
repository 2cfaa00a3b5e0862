#include "spank/keeper/node_books.hpp"

#include <algorithm>
#include <ctime>

#include "common/file.hpp"
#include "reservation/inventory/node_facts.hpp"
#include "reservation/ledger/ledger.hpp"
#include "reservation/ledger/metrics.hpp"
#include "reservation/ledger/processes.hpp"
#include "spank/keeper/facts.hpp"
#include "spank/keeper/warn.hpp"
#include "spank/slurm_text.hpp"

namespace berth::keeper {
namespace {

std::vector<uint32_t> idle_jobs(const Holdings& holdings, uint32_t own) {
    std::set<uint32_t> idle;
    for (const JobEntry& job : holdings.jobs) {
        if (job.job != own && total_of(job.quota.contexts) + total_of(job.quota.qps) > 0 &&
            std::none_of(job.processes.begin(), job.processes.end(), is_alive)) {
            idle.insert(job.job);
        }
    }
    for (const StepEntry& step : holdings.steps) idle.erase(step.job);
    return {idle.begin(), idle.end()};
}

void refresh_metrics(const Policy& policy, const std::vector<Device>& devices,
                     const Decision* decision) {
    warn_on_failure(berth::update_metrics(policy, devices, decision), "the metrics are stale");
}

}  // namespace

class NodeBooks::Locked final : public Transaction {
  public:
    Locked(NodeBooks& books, Ledger ledger, Occupancy occupancy)
        : books_(books), ledger_(std::move(ledger)), occupancy_(std::move(occupancy)) {}
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;

    ~Locked() override {
        const Step& step = books_.step_;
        books_.use_ = device_use(step.inventory.devices, step.policy, ledger_.holdings());
        books_.idle_jobs_ = idle_jobs(ledger_.holdings(), step.job.id);
    }

    Situation situation() const override {
        const Step& step = books_.step_;
        return {step.inventory,
                step.policy,
                ledger_.holdings(),
                step.job,
                occupancy_,
                [this](uint32_t job) { return is_suspended(ledger_.holdings(), job); }};
    }

    Result<> store(const JobEntry& job) override {
        JobEntry entry = job;
        // An entry that names no processes stays so, as its job's earlier steps are not known.
        if (!entry.processes.empty() || ledger_.holdings().find_job(job.job) == nullptr) {
            const std::vector<Process>& ours = books_.processes_;
            std::erase_if(entry.processes, [&](const Process& process) {
                return std::count(ours.begin(), ours.end(), process) > 0 || !is_alive(process);
            });
            entry.processes.insert(entry.processes.end(), ours.begin(), ours.end());
        }
        return ledger_.store(entry);
    }

    Result<> store(const StepEntry& step, std::string_view grant_json) override {
        return ledger_.store(step, grant_json);
    }

    void drop(const StepEntry& step) override { ledger_.drop(step); }

  private:
    NodeBooks& books_;
    Ledger ledger_;
    Occupancy occupancy_;
};

Result<> NodeBooks::refresh_devices() {
    const auto devices = read_devices();
    if (!devices) return pass_on(devices);
    for (Device& known : step_.inventory.devices) {
        const auto now = std::find_if(devices->begin(), devices->end(), [&](const Device& device) {
            return device.name == known.name;
        });
        known.active = now != devices->end() && now->active;
        // Under `observe` the jobs take what they like, which they would not have under Berth.
        known.free = now == devices->end() || step_.policy.mode == Mode::observe ? known.contexts
                                                                                 : now->free;
    }
    return {};
}

Result<std::unique_ptr<Transaction>> NodeBooks::begin() {
    if (step_.fault) return tl::unexpected(*step_.fault);
    const std::vector<Device>& devices = step_.inventory.devices;
    for (std::optional<std::vector<HfiUser>> users;;) {
        std::set<uid_t> in_doubt;
        {
            auto ledger = Ledger::open(ledger_folder(step_.policy), devices);
            if (!ledger) return pass_on(ledger);
            // After the ledger, so that the contexts of a step that has left it show as free.
            if (const auto read = refresh_devices(); !read) return pass_on(read);
            in_doubt = users_in_doubt(devices, ledger->holdings());
            if (users || in_doubt.empty()) {
                Occupancy occupancy = occupancy_of(devices, ledger->holdings(),
                                                   users.value_or(std::vector<HfiUser>{}));
                return std::make_unique<Locked>(*this, std::move(*ledger), std::move(occupancy));
            }
        }
        users = find_hfi_users(in_doubt);  // Without the lock, as there may be many processes.
    }
}

bool NodeBooks::drop_ended_jobs() {
    if (idle_jobs_.empty() || std::exchange(has_asked_controller_, true)) return false;
    const std::vector<uint32_t> ended = ended_jobs(step_.facts.node, idle_jobs_);
    for (const uint32_t job : ended) {
        warn_on_failure(end_job(step_.policy, job),
                        fmt::format("ended job {} keeps its promise", job));
    }
    return !ended.empty();
}

void NodeBooks::record(Decision decision) {
    const std::vector<Device>& devices = step_.inventory.devices;
    decision.time = std::time(nullptr);
    decision.node = step_.facts.node;
    decision.job = step_.facts.job;
    decision.step = step_.facts.step;
    const Environment& environment = step_.facts.environment;
    decision.run = spank::count_in(environment, "SLURM_RESTART_COUNT", 0);
    if (const int array = spank::count_in(environment, "SLURM_ARRAY_JOB_ID", 0)) {
        decision.array_task =
            fmt::format("{}_{}", array, spank::count_in(environment, "SLURM_ARRAY_TASK_ID", 0));
    }
    decision.uid = step_.facts.uid;
    decision.partition = step_.partition;
    decision.mode = step_.policy.mode;
    decision.nodes = step_.shape.nodes;
    if (decision.launch == 0) decision.ranks = step_.facts.local_tasks;
    if (use_) {
        decision.devices = *use_;
    } else if (const auto holdings = read_ledger(ledger_folder(step_.policy), devices)) {
        decision.devices = device_use(devices, step_.policy, *holdings);
    }
    log_decision(step_.policy.log, decision);
    refresh_metrics(step_.policy, devices, &decision);
}

void NodeBooks::update_metrics() {
    refresh_metrics(step_.policy, step_.inventory.devices, nullptr);
}

Result<> end_job(const Policy& policy, uint32_t job) {
    ::unlink(job_facts_path(policy.state_dir, job).c_str());
    const auto devices = read_devices();
    if (!devices) return pass_on(devices);
    for (const Mode mode : {Mode::manage, Mode::observe}) {
        const std::string folder = ledger_folder({.mode = mode, .state_dir = policy.state_dir});
        if (::access((folder + "/ledger").c_str(), F_OK) != 0) continue;
        auto ledger = Ledger::open(folder, *devices);
        if (!ledger) return pass_on(ledger);
        ledger->drop_job(job);
    }
    if (!policy.metrics.empty()) {
        const auto facts =
            read_file(node_facts_path(policy.state_dir), kMaxFactsBytes).and_then(parse_node_facts);
        refresh_metrics(policy, make_inventory("", *devices, facts.value_or(NodeFacts{})).devices,
                        nullptr);
    }
    return {};
}

}  // namespace berth::keeper
