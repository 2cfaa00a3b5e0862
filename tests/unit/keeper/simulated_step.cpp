#include "common/text.hpp"
#include "reservation/environment/opx_settings.hpp"
#include "reservation/environment/psm2_settings.hpp"
#include "spank/keeper/starts.hpp"
#include "tests/unit/keeper/simulated_node.hpp"

namespace berth::keeper {
namespace {

Step step_on(const SimulatedNode& node, const StepSpec& spec) {
    spank::StepFacts facts = facts_for(spec);
    facts.policy = node.policy;
    Step step = read_step(std::move(facts), node.now_ms);
    step.inventory = node.inventory;
    classify(step);
    return step;
}

Environment edited(Environment environment, const Edits& edits) {
    for (const auto& [name, value] : edits.set) environment[name] = value;
    for (const std::string& name : edits.unset) environment.erase(name);
    return environment;
}

}  // namespace

spank::StepFacts facts_for(const StepSpec& spec) {
    const std::string cores = fmt::format("0-{}", spec.cores - 1);
    Environment environment = spec.environment;
    environment.merge(spank::to_environment({.extras = {.chose_mpi_type = spec.chose_mpi}}));
    environment.emplace("SLURM_JOB_NUM_NODES", std::to_string(spec.nodes));
    if (spec.chose_mpi) environment["SLURM_MPI_TYPE"] = "pmix";
    return {.node = "n0",
            .job = spec.job,
            .step = spec.step,
            .uid = spec.uid.value_or(999 + spec.job),
            .job_cores = cores,
            .step_cores = cores,
            .nodes = spec.step == kBatchStep ? 1 : spec.nodes,
            .local_tasks = spec.tasks,
            .command = spec.command,
            .options = spec.options,
            .environment = environment};
}

SimulatedEndpoint endpoint_under(const Environment& environment) {
    const Psm2Settings settings = psm2_settings_in(environment);
    if (settings.without_hfi) return {};
    const auto number = [&](const char* name, int otherwise) {
        return parse_number<int>(lookup(environment, name).value_or("")).value_or(otherwise);
    };
    SimulatedEndpoint endpoint{.units = {settings.unit.value_or(0)}};
    if (settings.multirail) {
        endpoint.units.clear();
        const std::string map = lookup(environment, "PSM2_MULTIRAIL_MAP").value_or("");
        for (const std::string_view rail : split(map, ",")) endpoint.units.push_back(rail[0] - '0');
    }
    if (settings.without_sharing || settings.multi_ep) return endpoint;
    const int ranks = number("MPI_LOCALNRANKS", 1);
    const int contexts = settings.cap.value_or(ranks);
    const int group = number("MPI_LOCALRANKID", 0) % contexts;
    endpoint.sharers = std::max(1, ranks / contexts + (group < ranks % contexts ? 1 : 0));
    if (endpoint.sharers > 1) endpoint.group = group;
    return endpoint;
}

class SimulatedStep::Open final : public Transaction {
  public:
    explicit Open(SimulatedStep& storage)
        : storage_(storage),
          node_(storage.node_),
          holdings_(node_.ledger->read()),
          occupancy_(occupancy_of(storage.step.inventory.devices, holdings_, node_.hfi_users())) {}

    Situation situation() const override {
        const Step& its = storage_.step;
        return {its.inventory, its.policy, holdings_, its.job, occupancy_};
    }
    Result<> store(const JobEntry& job) override {
        if (!storage_.survives_use() || node_.is_full) return fail("no space is left");
        node_.ledger->store(job);
        holdings_.put(job);
        return written();
    }
    Result<> store(const StepEntry& entry, std::string_view grant_json) override {
        if (!storage_.survives_use() || node_.is_full) return fail("no space is left");
        node_.ledger->store(entry, grant_json);
        holdings_.put(entry);
        return written();
    }
    void drop(const StepEntry& entry) override {
        if (!storage_.survives_use()) return;
        node_.ledger->drop(entry);
        holdings_.erase(entry);
    }

  private:
    Result<> written() const {
        if (node_.after_each_write) node_.after_each_write();
        return {};
    }

    SimulatedStep& storage_;
    SimulatedNode& node_;
    Holdings holdings_;
    Occupancy occupancy_;
};

SimulatedStep::SimulatedStep(SimulatedNode& node, const StepSpec& spec)
    : step(step_on(node, spec)), node_(node), keeper_(node.ledger->start_process()) {
    const std::vector<int> cpus = parse_ranges(step.facts.step_cores).value();
    for (int i = 0; i < spec.tasks; ++i) {
        processes_.push_back(node.ledger->start_process());
        tasks.push_back({.local_index = i, .rank = i, .pid = processes_.back().pid, .mask = cpus});
    }
    booking.identify(processes_, processes_.front().pid, node.now_ms / 1000);
}

void SimulatedStep::start_tasks() {
    const auto start_with = [this](spank::Start start) {
        exports_.push_back({std::move(start.set), std::move(start.unset)});
    };
    if (!step.reserves()) {
        const auto capped = booking.cap_launcher(unbound_request(step, expected_ranks(step)));
        for (const spank::Hello& task : tasks)
            start_with(launcher_start(step, capped, task.local_index));
    } else if (const auto plan = reserve(); !plan) {
        return end();
    } else if (plan->outcome) {
        for (const spank::Hello& task : tasks) start_with(rank_start(step, *plan->outcome, task));
        lapse_ms_ = node_.now_ms + std::chrono::milliseconds(kLapseAfter).count();
    } else {
        return plan->outcome.error().busy ? booking.wait() : end();
    }
    state = State::running;
}

void SimulatedStep::end() {
    for (Rank& rank : ranks) die(rank);
    for (const Process& process : processes_) node_.ledger->end_process(process);
    for (Rank& rank : ranks) hang_up(rank);
    if (has_keeper_) booking.release();
    kill_keeper();
    state = State::ended;
}

Rank& SimulatedStep::add_rank(int task, const Environment& more) {
    const Process process = node_.ledger->start_process();
    return ranks.emplace_back(
        Rank{.connection = static_cast<int>(ranks.size()),
             .claimant = {.process = process, .mask = tasks[task].mask, .task = task},
             .lineage = {process.pid, tasks[task].pid},
             .environment = edited(with_exports(step.facts.environment, exports_[task]), {more})});
}

Ranks SimulatedStep::mpirun(int count, const Environment& more) {
    const pid_t launcher = next_launcher_++;
    Environment variables = more;
    variables.emplace("OMPI_COMM_WORLD_LOCAL_SIZE", std::to_string(count));
    variables.emplace("OMPI_COMM_WORLD_SIZE", std::to_string(count * (step.job.several_nodes + 1)));
    Ranks started;
    while (std::ssize(started) < count) {
        Rank& rank = add_rank(0, variables);
        rank.claimant.launcher = Ancestor{launcher, launcher, "orted"};
        rank.key = launcher;
        started.push_back(&rank);
    }
    return started;
}

Ranks SimulatedStep::tasks_as_ranks() {
    const pid_t key = next_launcher_++;
    Ranks started;
    for (const spank::Hello& task : tasks) {
        started.push_back(&add_rank(task.local_index, {}));
        started.back()->key = key;
    }
    return started;
}

void SimulatedStep::ask(Rank& rank, const std::string& call, const std::string& caller) {
    if (!has_keeper_) return;
    std::string packet;
    const Environment fields{{BERTH_FIELD_CALL, call},
                             {BERTH_FIELD_CALLER, caller},
                             {BERTH_FIELD_KEY, std::to_string(rank.key)}};
    for (const auto& [name, value] : edited(rank.environment, {fields}))
        packet += fmt::format("{}={}{}", name, value, '\0');
    if (call != BERTH_CALL_CLOSE) rank.awaits = call;
    launches.hear(rank.connection, rank.claimant,
                  parse_claim_request(packet, exports_.front().set).value(), node_.now_ms);
    deliver();
}

Ranks SimulatedStep::open(Ranks some) {
    for (Rank* rank : some) ask(*rank, BERTH_CALL_OPEN);
    return some;
}

void SimulatedStep::close(Rank& rank) {
    rank.endpoints.pop_back();
    ask(rank, BERTH_CALL_CLOSE);
}

void SimulatedStep::die(Rank& rank) {
    node_.ledger->end_process(rank.claimant.process);
    rank.is_alive = false;
    rank.awaits.clear();
    rank.endpoints.clear();
    rank.budget = {};
}

void SimulatedStep::hang_up(Rank& rank) {
    if (!has_keeper_) return;
    launches.hang_up(rank.connection, node_.now_ms);
    deliver();
}

void SimulatedStep::kill(const Ranks& some) {
    for (Rank* rank : some) {
        die(*rank);
        hang_up(*rank);
    }
}

void SimulatedStep::kill_keeper() {
    has_keeper_ = false;
    node_.ledger->end_process(keeper_);
}

std::optional<int64_t> SimulatedStep::due_ms() const {
    if (!has_keeper_) return std::nullopt;
    const auto due = launches.due_ms();
    return due && lapse_ms_ ? std::min(due, lapse_ms_) : due ? due : lapse_ms_;
}

void SimulatedStep::tick() {
    if (lapse_ms_ && *lapse_ms_ <= node_.now_ms) {
        lapse_ms_.reset();
        booking.lapse(Asking::grant);
    }
    launches.tick(node_.now_ms);
    deliver();
}

void SimulatedStep::wake() {
    if (!has_keeper_ || !launches.any_waits()) return;
    launches.wake(node_.now_ms);
    deliver();
}

void SimulatedStep::deliver() {
    Launches::Effects effects = launches.take_effects();
    if (!has_keeper_) return;
    for (Decision& decision : effects.decisions) record(std::move(decision));
    for (const auto& [connection, answer] : effects.answers) {
        Rank& rank = *std::next(ranks.begin(), connection);
        if (rank.is_alive) act_on(rank, answer);
    }
    was_killed |= effects.ends_step;
}

void SimulatedStep::act_on(Rank& rank, const ClaimAnswer& answer) {
    EXPECT_TRUE(rank.waits()) << "a rank got an answer that it had not asked for";
    rank.answer = answer;
    said.insert(said.end(), answer.say.begin(), answer.say.end());
    if (answer.wait_seconds) return;
    const std::string call = std::exchange(rank.awaits, {});
    if (answer.fails || answer.exit_code != 0) return;
    const Environment environment = edited(rank.environment, answer.edits);
    // What a rank opens once Berth has failed is not of Berth's doing, so it is left out.
    const bool is_managed = !has_faulted_ || (call == BERTH_CALL_OPEN && !answer.edits.set.empty());
    if (call == BERTH_CALL_INIT) {
        rank.environment = environment;
    } else if (call == BERTH_CALL_LIBRARY) {
        if (is_managed) rank.budget = rank_grant_from(environment).value().value_or(RankGrant{});
    } else if (environment.contains(BERTH_FIELD_LIBRARY)) {
        rank.endpoints.push_back(opx_endpoint(rank, environment));
    } else {
        // Without PSM2_MULTI_EP, libpsm2 refuses a second endpoint.
        const bool opens = rank.endpoints.empty() || psm2_settings_in(environment).multi_ep;
        rank.endpoints.push_back(is_managed && opens ? endpoint_under(environment)
                                                     : SimulatedEndpoint{});
        std::erase_if(rank.endpoints.back().units,
                      [this](int unit) { return !step.inventory.find_hfi(unit)->active; });
    }
}

// It joins the first group that has room.
SimulatedEndpoint SimulatedStep::opx_endpoint(const Rank& rank,
                                              const Environment& environment) const {
    const OpxSettings settings = opx_settings_in(environment);
    SimulatedEndpoint endpoint{.units = {settings.unit.value_or(0)}};
    if (settings.sharing != true || environment.at(BERTH_FIELD_SHARES) == "0") return endpoint;
    endpoint.sharers = settings.endpoints_per_context.value();
    std::map<int, int> members;
    for (const Rank& other : ranks) {
        for (const SimulatedEndpoint& its : other.endpoints) {
            if (other.key == rank.key && its.units == endpoint.units && its.group)
                ++members[*its.group];
        }
    }
    endpoint.group = 0;
    while (members[*endpoint.group] == endpoint.sharers) ++*endpoint.group;
    return endpoint;
}

Resources SimulatedStep::in_use() const {
    Resources use;
    std::set<std::tuple<uint32_t, int, int>> shared;
    for (const Rank& rank : ranks) {
        if (rank.budget.qps > 0) use.qps[rank.budget.verbs_device] += rank.budget.qps;
        for (const SimulatedEndpoint& endpoint : rank.endpoints) {
            for (const int unit : endpoint.units) {
                if (!endpoint.group || shared.emplace(rank.key, unit, *endpoint.group).second)
                    ++use.contexts[fmt::format("hfi1_{}", unit)];
            }
        }
    }
    return use;
}

Resources SimulatedStep::in_ledger() const {
    Resources sum;
    for (const StepEntry& entry : node_.ledger->read().steps) {
        if (entry.job == step.facts.job && entry.step == step.facts.step) sum = sum + entry.grant;
    }
    return sum;
}

bool SimulatedStep::survives_use() {
    if (uses_left_ && (*uses_left_)-- == 0) kill_keeper();
    return has_keeper_;
}

Result<std::unique_ptr<Transaction>> SimulatedStep::begin() {
    if (!survives_use() || node_.is_unreadable) return fail("the ledger cannot be read");
    ++transactions;
    // In place, as a caller may hold a pointer to one.
    std::ranges::copy(node_.devices_now(), step.inventory.devices.begin());
    return std::make_unique<Open>(*this);
}

void SimulatedStep::drop_later(const StepEntry& entry) {
    if (has_keeper_) node_.ledger->drop(entry);
}

bool SimulatedStep::drop_ended_jobs() {
    if (!has_keeper_) return false;
    for (const uint32_t job : node_.ended_unseen) node_.ledger->drop_job(job);
    return !std::exchange(node_.ended_unseen, {}).empty();
}

void SimulatedStep::record(Decision decision) {
    has_faulted_ |= decision.outcome == StepOutcome::unmanaged;
    decision.job = step.facts.job;
    node_.log.push_back(std::move(decision));
}

}  // namespace berth::keeper
