#include "spank/keeper/node_storage.hpp"

#include <algorithm>
#include <ctime>

#include "reservation/ledger/metrics.hpp"
#include "reservation/ledger/processes.hpp"
#include "reservation/ledger/wakeups.hpp"
#include "spank/keeper/questions.hpp"
#include "spank/keeper/warn.hpp"
#include "spank/slurm_text.hpp"

namespace berth::keeper {
namespace {

// A step that stays short asks about the same jobs again, at intervals that double up to this.
constexpr std::chrono::seconds kLongestQuestionPause{16};

void update_devices(std::vector<Device>& known, const std::vector<Device>& now, Mode mode) {
    for (Device& device : known) {
        const auto found = std::find_if(
            now.begin(), now.end(), [&](const Device& other) { return other.name == device.name; });
        device.active = found != now.end() && found->active;
        if (device.active) device.contexts = found->contexts;
        // Under `observe` the jobs take what they like, which they would not have under Berth.
        device.free = found == now.end() || mode == Mode::observe ? device.contexts : found->free;
        if (found == now.end() || found->ports.size() != device.ports.size()) continue;
        for (size_t i = 0; i < device.ports.size(); ++i) {
            Port& port = device.ports[i];
            port.active = found->ports[i].active;
            port.free = mode == Mode::observe ? port.contexts : found->ports[i].free;
        }
    }
}

}  // namespace

class NodeStorage::Locked final : public Transaction {
  public:
    Locked(NodeStorage& storage, Reading reading, bool has_freed)
        : storage_(storage), reading_(std::move(reading)), has_freed_(has_freed) {
        // Its own job computes afresh a promise that cannot be read.
        const uint32_t own = storage.step_.job.id;
        if (reading_.damaged_jobs.contains(own))
            std::erase_if(holdings().jobs, [&](const JobEntry& job) { return job.job == own; });
    }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;

    ~Locked() override {
        storage_.state_.finish([ledger = storage_.ledger_] { ledger->unlock(); });
        storage_.remember(std::move(reading_));
        if (has_freed_) storage_.wake_next();
    }

    Situation situation() const override {
        const Step& step = storage_.step_;
        return {step.inventory,
                step.policy,
                reading_.holdings,
                step.job,
                occupancy,
                [this](uint32_t job) { return reading_.suspended_jobs.contains(job); }};
    }

    Result<> store(const JobEntry& job) override {
        const JobEntry* before = holdings().find_job(job.job);
        JobEntry entry = job;
        entry.scope = storage_.job_scope_;
        // An entry that names no processes stays so, as its job's earlier steps are not known.
        if (!entry.processes.empty() || before == nullptr) {
            const std::vector<Process>& ours = storage_.processes_;
            std::erase_if(entry.processes, [&](const Process& process) {
                return std::count(ours.begin(), ours.end(), process) > 0 || has_departed(process);
            });
            entry.processes.insert(entry.processes.end(), ours.begin(), ours.end());
        }
        if (before != nullptr && *before == entry) return {};
        return storage_.state_
            .call([ledger = storage_.ledger_, entry] { return ledger->store(entry); })
            .map([&] { holdings().put(entry); });
    }

    Result<> store(const StepEntry& step, std::string_view grant_json) override {
        StepEntry entry = step;
        entry.scope = storage_.step_scope_;
        return storage_.state_
            .call([ledger = storage_.ledger_, entry, grant = std::string(grant_json)] {
                return ledger->store(entry, grant);
            })
            .map([&] {
                const StepEntry* before = holdings().find_step(entry);
                has_freed_ |= before != nullptr && (before->grant - entry.grant != Resources{} ||
                                                    (before->waiting && !entry.waiting));
                holdings().put(entry);
            });
    }

    void drop(const StepEntry& step) override {
        if (holdings().find_step(step) == nullptr) return;
        storage_.state_.finish([ledger = storage_.ledger_, step] { ledger->drop(step); });
        holdings().erase(step);
        has_freed_ = true;
    }

    void drop_job(uint32_t job) {
        storage_.state_.finish([ledger = storage_.ledger_, job] { ledger->drop_job(job); });
        std::erase_if(holdings().jobs, [&](const JobEntry& entry) { return entry.job == job; });
        if (reading_.doubtful_jobs.erase(job) > 0)
            std::erase_if(holdings().steps, [&](const StepEntry& step) { return step.job == job; });
        has_freed_ = true;
    }

    Holdings& holdings() { return reading_.holdings; }

    bool has_departed(const Process& process) const {
        return process.pid < 0 || reading_.departed.contains({process.pid, process.started});
    }

    Occupancy occupancy;

  private:
    NodeStorage& storage_;
    Reading reading_;
    bool has_freed_;
};

NodeStorage::NodeStorage(Step& step, IoThread& state)
    : step_(step),
      state_(state),
      log_("the log", kLogTimeout),
      metrics_("the metrics' file", kLogTimeout),
      ledger_(std::make_shared<Ledger>(ledger_folder(step.policy), step.inventory.devices)) {}

void NodeStorage::set_lifetimes(Scope step, Scope job, std::vector<Process> processes) {
    step_scope_ = std::move(step);
    job_scope_ = std::move(job);
    processes_ = std::move(processes);
}

Result<std::unique_ptr<NodeStorage::Locked>> NodeStorage::lock(Access access) {
    struct Opened {
        Reading reading;
        std::vector<Device> devices;
        bool has_removed = false;
    };
    auto opened = state_.call([ledger = ledger_, access]() -> Result<Opened> {
        auto reading = access == Access::read ? ledger->read() : ledger->lock();
        // Whoever finds that a holder has ended removes it, and so wakes the others.
        if (access == Access::read && reading && reading->has_obsolete_files)
            reading = ledger->lock();
        if (!reading) return pass_on(reading);
        // After the ledger, so that the contexts of a step that has left it show as free.
        auto devices = read_device_states();
        if (!devices) return pass_on(devices);
        return Opened{std::move(*reading), std::move(*devices), ledger->has_removed()};
    });
    if (!opened) {
        // If the thread is still waiting for the lock, it will get it.
        state_.finish([ledger = ledger_] { ledger->unlock(); });
        return pass_on(opened);
    }
    update_devices(step_.inventory.devices, opened->devices, step_.policy.mode);
    note_doubts(opened->reading);
    return std::make_unique<Locked>(*this, std::move(opened->reading), opened->has_removed);
}

Result<std::unique_ptr<Transaction>> NodeStorage::begin() {
    return open(Access::write);
}

Result<std::unique_ptr<const Transaction>> NodeStorage::peek() {
    return open(Access::read);
}

Result<std::unique_ptr<Transaction>> NodeStorage::open(Access access) {
    if (step_.fault) return tl::unexpected(*step_.fault);
    const std::vector<Device>& devices = step_.inventory.devices;
    std::optional<std::vector<HfiUser>> users;
    // What is slow is done between attempts, without the lock.
    for (bool has_asked = false;;) {
        auto locked = lock(access);
        if (!locked) return pass_on(locked);
        Locked& storage = **locked;
        // With no controller to ask, a job that is observed is promised nothing between its steps.
        if (step_.policy.mode == Mode::observe) {
            for (const uint32_t job : std::exchange(doubtful_jobs_, {})) storage.drop_job(job);
        }
        if (!has_asked && may_ask() && is_crowded(storage.situation())) {
            locked->reset();
            has_asked = true;
            drop_ended_jobs();
            continue;
        }
        std::set<uid_t> in_doubt = users_in_doubt(devices, storage.holdings());
        if (users || in_doubt.empty()) {
            storage.occupancy =
                occupancy_of(devices, storage.holdings(), users.value_or(std::vector<HfiUser>{}));
            return std::move(*locked);
        }
        locked->reset();
        auto found = state_.call([in_doubt = std::move(in_doubt)] {
            return Result<std::vector<HfiUser>>(find_hfi_users(in_doubt));
        });
        if (!found) return pass_on(found);
        users = std::move(*found);
    }
}

void NodeStorage::drop_later(const StepEntry& step) {
    state_.finish([ledger = ledger_, step] {
        if (ledger->lock()) ledger->drop(step);
        ledger->unlock();
    });
}

void NodeStorage::note_doubts(const Reading& reading) {
    std::set<uint32_t> jobs = reading.doubtful_jobs;
    jobs.erase(step_.job.id);
    if (!std::includes(doubtful_jobs_.begin(), doubtful_jobs_.end(), jobs.begin(), jobs.end())) {
        next_question_ = {};
        question_pause_ = {};
    }
    doubtful_jobs_ = std::move(jobs);
}

void NodeStorage::remember(Reading reading) {
    note_doubts(reading);
    holdings_ = std::make_shared<const Holdings>(std::move(reading.holdings));
}

void NodeStorage::look() {
    auto reading = state_.call([ledger = ledger_] { return ledger->read(); });
    if (reading) remember(std::move(*reading));
}

bool NodeStorage::may_ask() const {
    return step_.managed && !doubtful_jobs_.empty() && Clock::now() >= next_question_;
}

bool NodeStorage::drop_ended_jobs() {
    if (!may_ask()) return false;
    const std::vector<uint32_t> ended =
        ask_ended_jobs(step_.facts.node, {doubtful_jobs_.begin(), doubtful_jobs_.end()});
    question_pause_ =
        std::clamp(2 * question_pause_, std::chrono::seconds(1), kLongestQuestionPause);
    next_question_ = Clock::now() + question_pause_;
    if (ended.empty()) return false;
    {
        const auto locked = lock();
        warn_on_failure(locked, fmt::format("ended job {} keeps its promise", ended[0]));
        if (!locked) return false;
        for (const uint32_t job : ended) (*locked)->drop_job(job);
    }
    update_metrics();
    return true;
}

// That the step is the last is the user's word, which must not make the gate forget anything.
void NodeStorage::end_job() {
    if (!holdings_ || holdings_->find_job(step_.job.id) == nullptr) look();
    if (!holdings_ || holdings_->find_job(step_.job.id) == nullptr) return;
    {
        const auto locked = lock();
        const JobEntry* job = locked ? (*locked)->holdings().find_job(step_.job.id) : nullptr;
        if (job == nullptr ||
            std::any_of(job->processes.begin(), job->processes.end(), [&](const Process& process) {
                return std::count(processes_.begin(), processes_.end(), process) == 0 &&
                       !(*locked)->has_departed(process);
            })) {
            return;
        }
        (*locked)->drop_job(step_.job.id);
    }
    update_metrics();
}

Queue NodeStorage::queue() const {
    if (!holdings_) return {};
    return queue_in(*holdings_, usable_resources(step_.inventory, step_.policy));
}

void NodeStorage::wake_next(const std::string& after_pipe) {
    if (!holdings_ || !step_.managed) return;
    state_.finish([folder = ledger_folder(step_.policy), after_pipe, holdings = holdings_,
                   capacity = usable_resources(step_.inventory, step_.policy)] {
        berth::wake_next(folder, *holdings, capacity, after_pipe);
    });
}

void NodeStorage::record(Decision decision) {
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
    if (!holdings_) look();
    if (holdings_) decision.devices = device_use(step_.inventory.devices, step_.policy, *holdings_);
    log_.finish([log = step_.policy.log, decision] { log_decision(log, decision); });
    write_metrics(std::move(decision));
}

void NodeStorage::update_metrics() {
    write_metrics(std::nullopt);
}

void NodeStorage::write_metrics(std::optional<Decision> decision) {
    if (step_.policy.metrics.empty()) return;
    metrics_.finish(
        [policy = step_.policy, devices = step_.inventory.devices, decision = std::move(decision)] {
            const auto refresh = [&](std::vector<Device>& known) {
                if (const auto now = read_device_states()) update_devices(known, *now, policy.mode);
            };
            const auto written =
                berth::update_metrics(policy, devices, decision ? &*decision : nullptr, refresh);
            if (!written)
                ::syslog(LOG_WARNING, "the metrics are stale: %s", written.error().message.c_str());
        });
}

void NodeStorage::flush() {
    log_.drain();
    metrics_.drain();
}

}  // namespace berth::keeper
