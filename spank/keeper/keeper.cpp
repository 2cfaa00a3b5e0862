#include "spank/keeper/keeper.hpp"

#include <random>

#include "common/text.hpp"
#include "rendezvous/vote/wording.hpp"
#include "reservation/inventory/node_facts.hpp"
#include "spank/keeper/leftovers.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

std::string summary_of(const LauncherCap& cap) {
    return fmt::format("a launcher, within the job's quota of {}", count_of(cap.quota, "context"));
}

Decision launcher_decision(const StepShape& shape, const Booking::Capped& capped) {
    const auto& [cap, fault] = capped;
    if (fault) return {.outcome = StepOutcome::unmanaged, .reason = fault->message};
    Decision decision{.outcome = StepOutcome::launcher};
    std::vector<std::string> account = cap.notes;
    if (may_start_ranks(shape)) {
        decision.sharers = cap.sharers;
        if (!cap.shortage.empty()) decision.limit = name_of(Limit::contexts);
        if (!cap.shortage.empty() && account.empty()) account.push_back(cap.shortage);
    }
    decision.reason = account.empty() ? summary_of(cap) : join(account, "; ");
    return decision;
}

}  // namespace

Keeper::Keeper(Loop& loop, int stepd, Step step, StepCgroup cgroup)
    : loop_(loop),
      stepd_(stepd),
      step_(std::move(step)),
      cgroup_(std::move(cgroup)),
      booking_(step_),
      gate_(loop, step_, booking_),
      tasks_(std::clamp(step_.facts.local_tasks, 1, kMaxRanksPerNode)) {}

Result<> Keeper::run() {
    if (step_.votes()) {
        const auto on_delay = [this](int seconds) {
            // It fails for a task that has been killed, and slurmstepd reports those.
            for (const auto& [task, socket] : waiting_)
                (void)send_packet(socket.get(), spank::kMoreTime, encode(seconds));
        };
        voter_.emplace(
            loop_, step_, booking_,
            Voter::Handlers{on_delay, [this](const Verdict& verdict) { carry_out(verdict); }});
    }
    if (!step_.policy_errors.empty()) {
        booking_.record(
            {.outcome = StepOutcome::bad_policy, .reason = join(step_.policy_errors, "; ")});
    }
    auto watch = Watch::start(loop_, stepd_, [this] { hear_stepd(); });
    if (!watch) return pass_on(watch);
    watch_ = std::move(*watch);
    auto ran = loop_.run();

    if (voter_) voter_->dismiss_agent();
    if (!scratch_.empty()) remove_scratch(step_.user(), scratch_);
    if (step_.managed) remove_psm2_leftovers(step_.user());
    booking_.close();
    return ran;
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
            if (voter_) voter_->withdraw();
            // It fails once the agent has gone, and then its server has nobody left to tell.
            if (!scratch_.empty()) (void)voter_->tell_agent(agent::kTaskExited, packet->body);
            break;
        default:
            if (voter_) voter_->withdraw();
            loop_.stop();
    }
}

// The tasks may run on, and still need the gate and the PMI server.
void Keeper::outlive_stepd() {
    watch_.cancel();
    if (voter_) voter_->withdraw();
    if (arrived_ < tasks_.size() || !booking_.processes_live()) return loop_.stop();
    liveness_timer_ = Timer(loop_, std::chrono::milliseconds(500), [this] { outlive_stepd(); });
}

void Keeper::greet(spank::Hello task, Fd socket) {
    const int index = task.local_index;
    if (index < 0 || index >= std::ssize(tasks_)) return;
    waiting_[index] = std::move(socket);
    if (!voter_ && !common_start_) start_launcher(task);
    tasks_[index] = std::move(task);
    if (common_start_) {
        answer(index, *common_start_);
        common_start_->say.clear();
    }
    if (++arrived_ == tasks_.size()) all_have_arrived();
}

// Also serves a step that Berth only observes or leaves alone, which starts untouched.
void Keeper::start_launcher(const spank::Hello& task) {
    common_start_.emplace();
    if (!step_.managed) return;
    const Booking::Capped capped = booking_.cap_launcher(make_request(step_, {task}));
    const auto& [cap, fault] = capped;
    Exports exports = launcher_exports(cap, step_.facts.environment);
    common_start_->set = std::move(exports.edits.set);
    common_start_->unset = std::move(exports.edits.unset);
    limit_verbs_objects(nullptr);
    if (step_.parallel) return;  // It runs unmanaged, and has been told.

    std::vector<std::string>& say = common_start_->say;
    say = cap.notes;
    if (task.member == 0) {
        say.insert(say.end(), exports.notes.begin(), exports.notes.end());
        if (step_.bad_option) say.push_back("warning: " + step_.bad_option->message);
        if (fault) {
            say.push_back(vote::fault_line(
                step_.name(), fmt::format("on {}, {}", step_.facts.node, fault->message), false,
                false));
        }
    }
    if (step_.options.berth == Switch::verbose) {
        say.push_back(
            fmt::format("step {} on {}: {}", step_.name(), step_.facts.node, summary_of(cap)));
    }
    booking_.record(launcher_decision(step_.shape, capped));
}

void Keeper::all_have_arrived() {
    booking_.identify(tasks_);
    if (voter_ && !voter_->decided()) voter_->begin(make_request(step_, tasks_), tasks_[0].member);
    if (step_.managed) return;
    if (!step_.recorded()) return booking_.record({.outcome = StepOutcome::off});

    const StepRequest request = make_request(step_, tasks_);
    booking_.record(step_.parallel
                        ? decision_for(booking_.reserve(request))
                        : launcher_decision(step_.shape, booking_.cap_launcher(request)));
}

void Keeper::carry_out(const Verdict& verdict) {
    const vote::Order& order = verdict.order;
    if (order.command == vote::Command::admit) {
        start_ranks(verdict);
    } else {
        if (order.command == vote::Command::unmanaged) {
            start_launcher(tasks_[0]);
        } else {
            common_start_ = spank::Start{.exit_code = order.exit_code};
        }
        // A thousand nodes that cannot reach srun should not all say so.
        const bool speaks = order.command == vote::Command::refuse || tasks_[0].member == 0;
        if (!verdict.srun_has_spoken && speaks && !order.message.empty())
            common_start_->say = {order.message};
        while (!waiting_.empty()) {
            answer(waiting_.begin()->first, *common_start_);
            common_start_->say.clear();
        }
    }
    if (scratch_.empty()) voter_->hang_up();
}

void Keeper::start_ranks(const Verdict& verdict) {
    const std::optional<Grant>& grant = verdict.grant;
    if (grant) limit_verbs_objects(&*grant);
    // If the agent is gone, each task finds its socket closed, and the user hears of that.
    if (step_.pmi)
        warn_on_failure(start_pmi(verdict), fmt::format("step {} has no PMI server", step_.name()));
    for (int i = 0; i < std::ssize(tasks_); ++i) {
        spank::Start start{.pmi = step_.pmi};
        if (grant) {
            Edits edits = rank_exports(*grant, i, step_.facts.environment).edits;
            start.set = std::move(edits.set);
            start.unset = std::move(edits.unset);
            start.set["BERTH_GRANT"] = booking_.grant_file();
            if (grant->binds && grant->ranks[i].cpus != tasks_[i].mask)
                start.cpus = grant->ranks[i].cpus;
        }
        answer(i, start);
    }
}

Result<> Keeper::start_pmi(const Verdict& verdict) {
    const vote::Order& order = verdict.order;
    const spank::StepFacts& facts = step_.facts;
    const int member = tasks_[0].member;
    const std::string topology = topology_xml_path(step_.policy.state_dir);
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
                       .grant_path = verdict.grant ? booking_.grant_file() : "",
                       .first_port = step_.invitation.first_port,
                       .last_port = step_.invitation.last_port,
                       .scratch = scratch_,
                       .topology_path = ::access(topology.c_str(), R_OK) == 0 ? topology : "",
                       .environment = facts.environment};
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
        if (rank.verbs_objects > 0) step_objects[rank.verbs_device] += rank.verbs_objects;
    }
    const auto limited = cgroup_.limit_job(booking_.quota().verbs_objects).and_then([&] {
        return cgroup_.limit_step(step_objects);
    });
    warn_on_failure(limited, fmt::format("step {} has no limit on verbs objects", step_.name()));
}

void Keeper::answer(int task, const spank::Start& start) {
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
