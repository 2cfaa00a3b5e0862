#include "spank/keeper/booking.hpp"

#include <syslog.h>

#include <algorithm>
#include <ctime>
#include <set>

#include "common/file.hpp"
#include "reservation/ledger/metrics.hpp"
#include "reservation/ledger/processes.hpp"
#include "spank/keeper/facts.hpp"
#include "spank/keeper/warn.hpp"
#include "spank/slurm_text.hpp"

namespace berth::keeper {
namespace {

// Jobs that hold a quota and have no step running or waiting.
std::vector<uint32_t> idle_jobs(const Holdings& holdings) {
    std::set<uint32_t> idle;
    for (const JobEntry& job : holdings.jobs) {
        if (total_of(job.quota.contexts) + total_of(job.quota.qps) > 0) idle.insert(job.job);
    }
    for (const StepEntry& step : holdings.steps) idle.erase(step.job);
    return {idle.begin(), idle.end()};
}

int contexts_claimed(const std::vector<Claim>& claims, int unit) {
    std::set<std::string> shared;
    int contexts = 0;
    for (const Claim& claim : claims) {
        if (claim.unit == unit && (claim.group.empty() || shared.insert(claim.group).second))
            ++contexts;
    }
    return contexts;
}

void refresh_metrics(const Policy& policy, const std::vector<Device>& devices,
                     const Decision* decision) {
    if (const auto updated = update_metrics(policy, devices, decision); !updated) {
        ::syslog(LOG_WARNING, "%s", updated.error().message.c_str());
    }
}

}  // namespace

Result<Ledger> Booking::open() {
    if (step_.fault) return tl::unexpected(*step_.fault);
    auto ledger = Ledger::open(folder_, step_.inventory.devices);
    if (!ledger) return ledger;
    // Read after the ledger, so that the contexts of a step that has left it show as free.
    const auto devices = read_devices();
    if (!devices) return pass_on(devices);
    for (Device& known : step_.inventory.devices) {
        const auto now = std::find_if(devices->begin(), devices->end(), [&](const Device& device) {
            return device.name == known.name;
        });
        known.active = now != devices->end() && now->active;
        // Under `observe` the jobs take what they like, which they would not have under Berth.
        known.free = !known.active                        ? 0
                     : step_.policy.mode == Mode::observe ? known.contexts
                                                          : now->free;
    }
    use_ = device_use(step_.inventory.devices, step_.policy, ledger->holdings());
    return ledger;
}

// A quota is returned by its job's epilog. Should one have been missed, the first job that it
// leaves short has the controller confirm that, and takes it over.
Result<Ledger> Booking::open_for_quota() {
    std::vector<uint32_t> suspects;
    {
        auto ledger = open();
        if (!ledger || std::exchange(checked_for_stale_quotas_, true) ||
            ledger->holdings().find_job(step_.job.id) != nullptr) {
            return ledger;
        }
        const Allowance allowance = allow(step_.inventory, step_.policy, ledger->holdings(),
                                          step_.job, step_.options.quota);
        const Resources& quota = allowance.entry.quota;
        const bool is_short = total_of(quota.contexts) < allowance.target ||
                              total_of(quota.qps) < total_of(allowance.qps_ever);
        if (is_short) suspects = idle_jobs(ledger->holdings());
        if (suspects.empty()) return ledger;
    }
    for (const uint32_t job : ended_jobs(step_.facts.node, suspects)) {
        warn_on_failure(end_job(step_.policy, job),
                        fmt::format("ended job {} keeps its quota", job));
    }
    return open();
}

Situation Booking::situation(const Holdings& holdings) const {
    return {step_.inventory, step_.policy, holdings, step_.job};
}

Booking::Capped Booking::cap_launcher(const StepRequest& request) {
    if (step_.fault) return {{}, step_.fault};
    auto ledger = open_for_quota();
    const Holdings holdings = ledger ? ledger->holdings() : Holdings{};
    const Allowance allowance =
        allow(step_.inventory, step_.policy, holdings, step_.job, step_.options.quota);
    quota_ = allowance.entry.quota;
    const auto stored = ledger.and_then([&](Ledger& open) { return open.store(allowance.entry); });
    if (stored) use_ = device_use(step_.inventory.devices, step_.policy, ledger->holdings());

    const Environment& environment = step_.facts.environment;
    const auto counts =
        spank::task_counts(lookup(environment, "SLURM_TASKS_PER_NODE").value_or(""));
    const bool is_batch = step_.facts.step == kBatchStep;
    StepRequest launched = request;
    // The job's, so that the batch step and mpirun's daemons expect the same ranks.
    launched.cpus_per_task = std::max(1, spank::count_in(environment, "SLURM_CPUS_PER_TASK", 1));
    launched.world =
        is_batch ? counts.total
                 : step_.job.cores *
                       std::min(spank::count_in(environment, "SLURM_JOB_NUM_NODES", 1), 1 << 16);
    Capped capped{plan_launcher(situation(holdings), allowance, launched,
                                is_batch ? std::optional(counts.first_node) : std::nullopt)};
    if (!stored) capped.fault = stored.error();
    return capped;
}

void Booking::identify(const std::vector<spank::Hello>& tasks) {
    entry_ = {.job = step_.facts.job,
              .step = step_.facts.step,
              .uid = step_.facts.uid,
              .group = tasks.front().pid,
              .since = std::time(nullptr),
              .ranks = static_cast<int>(tasks.size())};
    for (const spank::Hello& task : tasks) {
        if (task.pid == tasks.front().group) entry_.group = task.pid;
        if (const auto process = find_process(task.pid)) entry_.tasks.push_back(*process);
    }
}

// What mpirun has opened comes out of the same quota, though no grant records it.
void Booking::count_launched() {
    step_.job.launched.clear();
    const auto devices = read_devices().value_or(std::vector<Device>{});
    const auto in_use = [](const Device& device) { return device.free < device.contexts; };
    if (!step_.managed || std::none_of(devices.begin(), devices.end(), in_use)) return;
    const std::map<int, int> users = hfi_users_without_grant(step_.job.uid, step_.job.id);
    for (const Device& device : devices) {
        if (device.hfi && users.contains(device.unit)) {
            step_.job.launched[device.name] =
                std::min(users.at(device.unit), device.contexts - device.free);
        }
    }
}

Result<Plan> Booking::reserve(const StepRequest& request) {
    count_launched();
    auto ledger = open_for_quota();
    if (!ledger) return pass_on(ledger);
    Plan plan = plan_step(situation(ledger->holdings()), request);
    if (step_.bad_option) {
        plan.outcome = tl::unexpected(
            Refusal{.reason = fmt::format("{}: {}.", step_.facts.node, step_.bad_option->message),
                    .options = {"another value"}});
    }
    quota_ = plan.quota.quota;
    auto stored = ledger->store(plan.quota);
    if (stored && plan.outcome) {
        entry_.waiting = false;
        entry_.grant = plan.outcome->resources;
        entry_.cpus = plan.outcome->cpus();
        stored = ledger->store(entry_, to_json(*plan.outcome));
        stored_ = true;
    }
    // A proven shortage refuses even when the ledger cannot be written.
    if (!stored && plan.outcome) return pass_on(stored);
    use_ = device_use(step_.inventory.devices, step_.policy, ledger->holdings());
    return plan;
}

bool Booking::would_fit(const StepRequest& request) {
    count_launched();
    const auto ledger = open();
    if (!ledger) return true;  // The next round reports the fault.
    const Situation now = situation(ledger->holdings());
    return limit_on(now, request, When::now) == Limit::none ||
           limit_on(now, request, When::ever) != Limit::none;
}

void Booking::wait() {
    if (stored_ && entry_.waiting) return;
    entry_.waiting = true;
    entry_.grant = {};
    entry_.cpus = {};
    if (auto ledger = open()) stored_ = ledger->store(entry_).has_value();
    refresh_metrics(step_.policy, step_.inventory.devices, nullptr);
}

void Booking::release() {
    if (!std::exchange(stored_, false)) return;
    if (auto ledger = open()) {
        ledger->drop(entry_);
        use_ = device_use(step_.inventory.devices, step_.policy, ledger->holdings());
    }
}

void Booking::close() {
    if (!stored_) return;
    // Opening removes the entries of ended steps.
    warn_on_failure(
        open(), fmt::format("step {} stays in the ledger until it is next opened", step_.name()));
    refresh_metrics(step_.policy, step_.inventory.devices, nullptr);
}

bool Booking::processes_live() const {
    return has_live_process(entry_, grant_file());
}

Result<std::optional<int>> Booking::claim_context(const Claim& claim) {
    auto ledger = open();
    if (!ledger) return pass_on(ledger);
    const Holdings& holdings = ledger->holdings();
    JobEntry job =
        allow(step_.inventory, step_.policy, holdings, step_.job, step_.options.quota).entry;
    std::erase_if(job.claims, [&](const Claim& old) {
        return (old.process == claim.process && old.fd == claim.fd) || !is_alive(old.process) ||
               hfi_unit_open_at(old.process.pid, old.fd) != old.unit;
    });
    const int before = contexts_claimed(job.claims, claim.unit);
    job.claims.push_back(claim);

    int limit = 0;
    for (const Device& device : step_.inventory.devices) {
        if (!device.hfi || device.unit != claim.unit) continue;
        limit = std::max(amount_on(job.quota.contexts, device.name),
                         amount_on(holdings.granted(job.job).contexts, device.name));
    }
    if (contexts_claimed(job.claims, claim.unit) > std::max(limit, before)) return limit;
    return ledger->store(job).map([] { return std::optional<int>(); });
}

void Booking::record(Decision decision) {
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
    decision.ranks = step_.facts.local_tasks;
    decision.quota = total_of(quota_.contexts);
    decision.devices = use_;
    log_decision(step_.policy.log, decision);
    refresh_metrics(step_.policy, step_.inventory.devices, &decision);
}

Result<std::optional<uid_t>> end_job(const Policy& policy, uint32_t job) {
    ::unlink(job_facts_path(policy.state_dir, job).c_str());
    const auto devices = read_devices();
    if (!devices) return pass_on(devices);
    std::optional<uid_t> user;
    for (const Mode mode : {Mode::manage, Mode::observe}) {
        const std::string folder = ledger_folder({.mode = mode, .state_dir = policy.state_dir});
        if (::access((folder + "/ledger").c_str(), F_OK) != 0) continue;
        auto ledger = Ledger::open(folder, *devices);
        if (!ledger) return pass_on(ledger);
        const JobEntry* entry = ledger->holdings().find_job(job);
        if (entry != nullptr && mode == Mode::manage) user = entry->uid;
        ledger->drop_job(job);
    }
    if (!policy.metrics.empty()) {
        const auto facts =
            read_file(node_facts_path(policy.state_dir), kMaxFactsBytes).and_then(parse_node_facts);
        refresh_metrics(policy, make_inventory("", *devices, facts.value_or(NodeFacts{})).devices,
                        nullptr);
    }
    return user;
}

}  // namespace berth::keeper
