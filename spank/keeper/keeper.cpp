#include "spank/keeper/keeper.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <random>

#include "common/file.hpp"
#include "common/local_socket.hpp"
#include "common/text.hpp"
#include "reservation/inventory/node_facts.hpp"
#include "reservation/ledger/ledger.hpp"
#include "runtime/claim/protocol.h"
#include "spank/keeper/facts.hpp"
#include "spank/keeper/leftovers.hpp"
#include "spank/keeper/starts.hpp"
#include "spank/keeper/tidy.hpp"
#include "spank/keeper/warn.hpp"
#include "spank/programs.hpp"

namespace berth::keeper {

Keeper::Keeper(Loop& loop, int stepd, Step step, IoThread& state, StepCgroup cgroup)
    : loop_(loop),
      stepd_(stepd),
      step_(std::move(step)),
      state_(state),
      cgroup_(std::move(cgroup)),
      storage_(step_, state),
      capacity_(loop, step_, state, storage_),
      booking_(step_, storage_),
      launches_(step_, storage_, booking_),
      claims_(loop, step_, state, storage_, capacity_, launches_),
      gate_(loop, step_, cgroup_, storage_, booking_, launches_),
      tasks_(std::clamp(step_.facts.local_tasks, 1, kMaxRanksPerNode)),
      task_pids_(tasks_.size()) {}

Result<> Keeper::run() {
    if (step_.votes) {
        const auto on_delay = [this](int seconds) {
            // It fails for a task that has been killed, and slurmstepd reports those.
            for (const auto& [task, socket] : waiting_)
                (void)send_packet(socket.get(), spank::kMoreTime, encode(seconds));
        };
        voter_.emplace(
            loop_, step_, storage_, capacity_, booking_,
            Voter::Handlers{on_delay, [this](const Verdict& verdict) { carry_out(verdict); },
                            [this](const FabricChoice& fabric) { step_.fabric = fabric; }});
        contain_agent();
    }
    if (!step_.policy_errors.empty()) {
        storage_.record(
            {.outcome = StepOutcome::bad_policy, .reason = join(step_.policy_errors, "; ")});
    }
    auto watch = Watch::start(loop_, stepd_, [this] { hear_stepd(); });
    if (!watch) return pass_on(watch);
    watch_ = std::move(*watch);
    auto ran = loop_.run();
    clean_up();
    return ran;
}

void Keeper::contain_agent() {
    if (!voter_ || voter_->agent_pid() == 0) return;
    const auto adopted = cgroup_.adopt(voter_->agent_pid());
    if (!adopted && adopted.error().code != ESRCH) {
        warn_on_failure(
            adopted, fmt::format("the agent of step {} is outside its job's cgroup", step_.name()));
    }
}

void Keeper::clean_up() {
    // From here on, what a daemon of the step's still has open is counted from the driver.
    claims_.close();
    if (booking_.release()) storage_.update_metrics();
    const bool ends_job = step_.facts.step == kBatchStep || step_.invitation.own_allocation;
    if (step_has_ended_ && ends_job && step_.managed) storage_.end_job();
    if (voter_) voter_->dismiss_agent();
    if (!scratch_.empty()) remove_scratch(cgroup_, step_.user(), scratch_);
    if (step_.managed) remove_hfi_leftovers(cgroup_, step_.user());
    // Not on the state folder's thread, which may be stuck.
    if (cgroup_.is_in_use())
        IoThread("Slurm's cgroups", kStateTimeout).finish([cgroup = cgroup_] { cgroup.remove(); });
    if (step_.managed || !step_.partition.empty()) tidy_if_due(step_, state_, storage_, cgroup_);
    storage_.flush();
}

void Keeper::hear_stepd() {
    auto packet = receive_packet(stepd_);
    if (!packet) {
        if (packet.error().code == EPIPE) outlive_stepd();
        return;
    }
    switch (packet->type) {
        case spank::kGateQuery:
            if (gate_.is_needed()) {
                warn_on_failure(send_packet(packet->fd.get(), spank::kGateYes),
                                fmt::format("step {} is not held to its quota", step_.name()));
            }
            break;
        case spank::kGate:
            gate_.guard(std::move(packet->fd));
            break;
        case spank::kHello:
            if (auto task = decode<spank::Hello>(packet->body))
                greet(std::move(*task), std::move(packet->fd));
            break;
        case spank::kTaskExited:
            if (voter_) voter_->vote().withdraw();
            // It fails once the agent has gone, and then its server has nobody left to tell.
            if (!scratch_.empty()) (void)voter_->tell_agent(agent::kTaskExited, packet->body);
            break;
        default:
            if (voter_) voter_->vote().withdraw();
            step_has_ended_ = true;
            loop_.stop();
    }
}

// The tasks may run on, and still need the gate and the PMI server.
void Keeper::outlive_stepd() {
    watch_.cancel();
    if (voter_) voter_->vote().withdraw();
    StepEntry entry = booking_.entry();
    entry.scope = storage_.step_scope();
    if (arrived_ < tasks_.size() || life_of(entry) == Life::ended) return loop_.stop();
    liveness_timer_ = Timer(loop_, std::chrono::milliseconds(500), [this] { outlive_stepd(); });
}

void Keeper::greet(spank::Hello task, Fd socket) {
    const int index = task.local_index;
    if (index < 0 || index >= std::ssize(tasks_)) return;
    waiting_[index] = std::move(socket);
    if (arrived_ == 0) prepare_tasks(task);
    task_pids_[index] = task.pid;
    tasks_[index] = std::move(task);
    if (!voter_) {
        answer(index, start_without_grant(index));
    } else if (late_start_) {
        answer(index, *late_start_);
    }
    if (++arrived_ == tasks_.size()) all_have_arrived();
}

void Keeper::prepare_tasks(const spank::Hello& first) {
    const pid_t stepd = peer_of(stepd_).value_or(ucred{}).pid;
    std::vector<Process> known;
    for (const pid_t pid : {stepd, first.pid}) {
        if (const auto process = find_process(pid)) known.push_back(*process);
    }
    if (voter_) voter_->share_files_with(first.pid);
    cgroup_.learn_from(first.pid);
    contain_agent();
    storage_.set_lifetimes(scope_in(cgroup_.of_tasks()), scope_in(cgroup_.of_extern_step()),
                           std::move(known));

    const std::vector<Device>& devices = step_.inventory.devices;
    if (!step_.managed || step_.fault || (devices.empty() && !step_.uses_provider)) return;
    const auto folder = claims_.listen(stepd, task_pids_);
    warn_on_failure(folder, fmt::format("the programs of step {} cannot claim", step_.name()));
    claim_folder_ = folder.value_or("");
    if (!folder || std::none_of(devices.begin(), devices.end(),
                                [](const Device& device) { return device.hfi; }))
        return;
    const auto hook = spank::find_hook_beside(program_invocation_name);
    warn_on_failure(hook,
                    fmt::format("the programs of step {} cannot claim contexts", step_.name()));
    hook_ = hook.value_or("");
    if (hook) launches_.set_hook(hook_ + "/libpsm2.so.2");
}

// A step that Berth only observes, or leaves alone, starts untouched.
spank::Start Keeper::start_without_grant(int task) {
    if (!step_.managed) return {};
    const bool is_first = !capped_;
    if (is_first) {
        capped_ = booking_.cap_launcher(unbound_request(step_, expected_ranks(step_)));
        limit_verbs_objects(nullptr);
    }
    spank::Start start = launcher_start(step_, *capped_, task);
    if (is_first) claims_.set_exported(start.set);
    NetworkAdvice advice = network_advice(step_, nullptr, task);
    if (is_first) write_library_files(advice);
    start.advice = std::move(advice.variables);
    // One that was declared runs unmanaged, and has been told.
    if (is_first && !step_.declared) start.say = launcher_lines(step_, *capped_, tasks_[task]);
    return start;
}

// A library passes over a file that is not there.
void Keeper::write_library_files(const NetworkAdvice& advice) {
    if (advice.files.empty()) return;
    const auto written = state_.call([advice]() -> Result<> {
        if (::mkdir(advice.folder.c_str(), 0755) != 0 && errno != EEXIST)
            return fail_errno("cannot make {}", advice.folder);
        for (const auto& [name, text] : advice.files) {
            if (auto file = replace_file(advice.folder + "/" + name, text, 0644); !file)
                return file;
        }
        return {};
    });
    warn_on_failure(written, fmt::format("step {} is not kept off bad ports", step_.name()));
}

void Keeper::all_have_arrived() {
    std::vector<Process> processes;
    pid_t group = tasks_.front().pid;
    for (const spank::Hello& task : tasks_) {
        if (task.pid == tasks_.front().group) group = task.pid;
        if (const auto process = find_process(task.pid)) processes.push_back(*process);
    }
    booking_.identify(std::move(processes), group, std::time(nullptr));
    if (voter_ && !voter_->vote().decided())
        voter_->vote().begin(make_request(step_, tasks_), tasks_[0].member);
    if (step_.reserves()) return;
    // Nothing more can happen to a step that is neither managed, nor has a grant to observe.
    if (!step_.managed && !voter_ && !(step_.declared && step_.recorded())) loop_.stop();
    if (!step_.recorded()) return storage_.record({.outcome = StepOutcome::off});
    if (step_.declared) {
        const auto plan = booking_.reserve(make_request(step_, tasks_));
        if (plan && !plan->outcome) booking_.release();  // Under `observe` it does not wait.
        lapse_timer_ = Timer(loop_, kLapseAfter, [this] { lapse(); });
        return storage_.record(decision_for(plan));
    }
    storage_.record(launcher_decision(
        step_,
        capped_ ? *capped_ : booking_.cap_launcher(unbound_request(step_, expected_ranks(step_)))));
}

void Keeper::carry_out(const Verdict& verdict) {
    const vote::Order& order = verdict.order;
    if (order.command == vote::Command::admit ||
        (order.command == vote::Command::unmanaged && step_.pmi)) {
        start_ranks(verdict);
    } else {
        const bool is_refused = order.command == vote::Command::refuse;
        late_start_ = spank::Start{.exit_code = is_refused ? order.exit_code : 0};
        // A thousand nodes that cannot reach srun should not all say so.
        bool speaks = (is_refused || tasks_[0].member == 0) && !verdict.srun_has_spoken &&
                      !order.message.empty();
        while (!waiting_.empty()) {
            const int task = waiting_.begin()->first;
            spank::Start start = is_refused ? *late_start_ : start_without_grant(task);
            if (std::exchange(speaks, false)) start.say = {order.message};
            answer(task, std::move(start));
        }
    }
    if (scratch_.empty()) voter_->hang_up();
}

void Keeper::start_ranks(const Verdict& verdict) {
    const std::optional<Grant>& grant = verdict.grant;
    if (grant) {
        limit_verbs_objects(&*grant);
        lapse_timer_ = Timer(loop_, kLapseAfter, [this] { lapse(); });
    }
    // If the agent is gone, each task finds its socket closed, and the user hears of that.
    if (step_.pmi)
        warn_on_failure(start_pmi(verdict), fmt::format("step {} has no PMI server", step_.name()));
    for (int i = 0; i < std::ssize(tasks_); ++i) {
        spank::Start start = grant ? rank_start(step_, *grant, tasks_[i]) : start_without_grant(i);
        if (grant) start.set["BERTH_GRANT"] = grant_file();
        start.pmi = step_.pmi;
        start.hides_slurms_pmi |= step_.pmi;
        answer(i, std::move(start));
    }
}

// Its programs may have gone round the hook.
void Keeper::lapse() {
    if (booking_.may_lapse(Asking::contexts)) {
        const auto found = state_.call([uid = step_.facts.uid] {
            return Result<std::vector<HfiUser>>(find_hfi_users({uid}));
        });
        const std::vector<HfiUser> users = found.value_or(std::vector<HfiUser>{});
        if (std::any_of(users.begin(), users.end(), [this](const HfiUser& user) {
                return user.descends_from(booking_.entry().tasks);
            })) {
            booking_.note_use(Asking::contexts);
            booking_.store_use();
        }
    }
    booking_.lapse(Asking::grant);
}

std::string Keeper::grant_file() const {
    return grant_path(ledger_folder(step_.policy), booking_.entry());
}

Result<> Keeper::start_pmi(const Verdict& verdict) {
    const vote::Order& order = verdict.order;
    const spank::StepFacts& facts = step_.facts;
    const int member = tasks_[0].member;
    const std::string topology = topology_xml_path(step_.policy.state_dir);
    const auto has_topology = state_.call([topology] {
        std::error_code error;
        return Result<bool>(std::filesystem::is_regular_file(topology, error));
    });
    std::random_device random;
    scratch_ = fmt::format("/tmp/berth-{}-{:08x}{:08x}", step_.name(), random(), random());
    agent::Serve serve{.job = facts.job,
                       .step = facts.step,
                       .step_name = order.step_name,
                       .member = member,
                       .members = step_.shape.nodes,
                       .node = facts.node,
                       .appnum = static_cast<int>(
                           std::count_if(order.components.begin(), order.components.end(),
                                         [&](int first) { return first > 0 && first <= member; })),
                       .world_size = step_.shape.tasks,
                       .universe_size = std::max(order.universe_size, step_.shape.tasks),
                       .grant_path = verdict.grant ? grant_file() : "",
                       .first_port = step_.invitation.first_port,
                       .last_port = step_.invitation.last_port,
                       .scratch = scratch_,
                       .topology_path = has_topology.value_or(false) ? topology : "",
                       .environment = facts.environment,
                       .arguments = facts.arguments,
                       .folder = tasks_[0].folder};
    for (size_t i = 0; i < tasks_.size(); ++i) {
        serve.ranks.push_back({verdict.grant ? verdict.grant->ranks[i]
                                             : RankGrant{.rank = tasks_[i].rank,
                                                         .cpus = tasks_[i].mask,
                                                         .job_key = step_.invitation.job_key}});
    }
    return voter_->tell_agent(agent::kServe, encode(serve));
}

// The job's limit covers what mpirun starts. A step's keeps it from taking its siblings' part.
void Keeper::limit_verbs_objects(const Grant* grant) {
    Amounts step_objects;
    for (size_t i = 0; grant != nullptr && i < grant->ranks.size(); ++i) {
        const RankGrant& rank = grant->ranks[i];
        if (rank.verbs_objects == 0) continue;
        for (const std::string& device : rank.verbs_devices())
            step_objects[device] += rank.verbs_objects;
    }
    const auto limited = cgroup_.limit_job(booking_.verbs_objects()).and_then([&] {
        return cgroup_.limit_step(step_objects);
    });
    warn_on_failure(limited, fmt::format("step {} has no limit on verbs objects", step_.name()));
}

void Keeper::answer(int task, spank::Start start) {
    if (!claim_folder_.empty()) start.set[BERTH_CLAIM_FOLDER] = claim_folder_;
    start.hook = hook_;
    if (const auto type = lookup(step_.facts.environment, "SLURM_MPI_TYPE"); type && step_.managed)
        start.set[spank::kStepMpiTypeVariable] = *type;
    const Fd socket = std::move(waiting_.extract(task).mapped());
    // A task that has been killed needs no answer, and one that gets none decides by itself.
    (void)send_packet(socket.get(), spank::kStart, encode(start));
    if (start.pmi) {
        // If it fails, the task finds its socket closed and ends with a message.
        (void)voter_->tell_agent(agent::kAttach, encode(agent::Attach{task, tasks_[task].pid}),
                                 socket.get());
    }
}

}  // namespace berth::keeper
