#include "pmi_server/hub/spawner.hpp"

#include <sysexits.h>

#include <csignal>

#include "common/text.hpp"
#include "pmi_server/exec/variables.hpp"
#include "pmi_server/hub/child_srun.hpp"
#include "pmi_server/hub/placement.hpp"

namespace berth::pmi {
namespace {

// A program may disconnect from its children and spawn again at once, while those still exit.
constexpr std::chrono::seconds kTimeForSiblingsToEnd{10};
constexpr std::chrono::seconds kTimeToTerminate{10};
constexpr std::chrono::seconds kTimeForParentToWait{2};

}  // namespace

std::optional<SpawnOrigin> read_spawn_origin(const Environment& environment) {
    const std::string text = lookup(environment, kSpawnedBy).value_or("");
    const auto words = split(text, " ");
    if (words.size() < 3) return std::nullopt;
    const auto spawn = parse_number<uint64_t>(words[0]);
    const auto parent = parse_number<StepId>(words[1]);
    if (!spawn || !parent) return std::nullopt;
    return SpawnOrigin{*spawn, *parent, text.substr(words[2].data() - text.data())};
}

Spawner::Spawner(Scheduler& scheduler, Mailbox& mail, SpawnHost& host, const HubSetup& setup)
    : scheduler_(scheduler), mail_(mail), host_(host), setup_(setup) {
    mail.on<Spawn>(
        [this](const Header& request, Spawn spawn) { accept(request, std::move(spawn)); });
    mail.on<ChildStarted>([this](const Header& request, const ChildStarted& started) {
        on_child_started(request, started);
    });
    mail.on<ChildConnected>([this](const Header& header, ChildConnected) {
        connected_steps_.insert(header.from.step);
    });
}

void Spawner::accept(const Header& request, Spawn spawn) {
    if (on_finished_) return mail_.answer(request, {Status::not_started});
    const uint64_t number = ++spawns_;
    spawn.oversubscribe = spawn.oversubscribe || setup_.environment.contains("SLURM_OVERCOMMIT");
    children_[number] = {request, std::move(spawn),
                         Alarm(scheduler_, kTimeForSiblingsToEnd, [this, number] {
                             const Child& child = children_.at(number);
                             if (!child.refusal.empty())
                                 refuse(number, Status::no_room, child.refusal);
                         })};
    host_.join_peers([this, number] { launch(number); });
}

void Spawner::launch(uint64_t number) {
    if (!children_.contains(number)) return;
    Child& child = children_.at(number);
    child.refusal.clear();
    const auto started = start_srun(number, child);
    if (started) return;
    if (started.error().code == ENOSPC) return wait_for_room(number, started.error().message);
    refuse(number, Status::not_started, started.error().message);
}

Result<> Spawner::start_srun(uint64_t number, Child& child) {
    const auto folder = host_.reachable_at();
    if (!folder) return fail("the new step could not reach this one");
    // The node's word is for its own component of the job.
    Environment job = child.spawn.allocation;
    job.merge(Environment(setup_.environment));
    auto nodes = read_allocation(job).and_then([&](const auto& allocation) {
        return place_ranks(child.spawn, allocation, running_ranks());
    });
    if (!nodes) return pass_on(nodes);

    child.spawn_context = child.spawn.child;
    Environment environment = child_environment(setup_.environment, child.spawn_context.apps);
    environment["SLURM_BERTH_JOB_KEY"] = setup_.job_key;
    environment[kSpawnedBy] = fmt::format("{} {} {}", number, mail_.self().step, *folder);
    const std::string job_id = lookup(job, "SLURM_JOB_ID").value_or(std::to_string(setup_.job));
    const auto wait = spawns_ > 1 ? kTimeForSiblingsToEnd : std::chrono::seconds(0);
    auto srun =
        host_.start_srun(child_arguments(child.spawn, job_id, *nodes, wait), environment,
                         [this, number](int exit_code) { on_child_exit(number, exit_code); });
    if (!srun) return pass_on(srun);
    child.srun = std::move(*srun);
    child.nodes = std::move(*nodes);
    return {};
}

std::map<std::string, int> Spawner::running_ranks() const {
    std::map<std::string, int> running;
    const auto count = [&](const Layout& layout) {
        for (const Member& member : layout.members) running[member.node] += member.size();
    };
    count(*host_.layout_of(mail_.self().step));
    for (const StepId step : host_.peer_steps()) {
        if (!spawned_steps_.contains(step)) count(*host_.layout_of(step));
    }
    for (const auto& [number, child] : children_) {
        for (const std::string& node : child.nodes) ++running[node];
    }
    return running;
}

void Spawner::wait_for_room(uint64_t number, std::string why) {
    Child& child = children_.at(number);
    if (children_.size() == 1 || !child.room_timeout.pending())
        return refuse(number, Status::no_room, why);
    child.refusal = std::move(why);
}

void Spawner::refuse(uint64_t number, Status status, const std::string& why) {
    const Child& child = children_.at(number);
    setup_.say(fmt::format("rank {} cannot spawn: {}.", child.spawn.child.parent_rank, why));
    mail_.answer(child.request, {status});
    children_.erase(number);
}

void Spawner::on_child_started(const Header& request, const ChildStarted& started) {
    const auto child = children_.find(started.spawn);
    const Layout* layout = host_.layout_of(request.from.step);
    if (child == children_.end() || child->second.step || layout == nullptr) {
        return mail_.answer(request, {Status::not_found});
    }
    child->second.step = request.from.step;
    spawned_steps_.insert(request.from.step);
    mail_.answer(request, {Status::ok, encode(child->second.spawn_context)});
    mail_.answer(child->second.request, {Status::ok, layout->name});
}

void Spawner::on_child_exit(uint64_t number, int exit_code) {
    Child& child = children_.at(number);
    child.srun = nullptr;
    child.nodes.clear();
    if (on_finished_) {
        children_.erase(number);
        if (children_.empty()) std::exchange(on_finished_, nullptr)();
        return;
    }
    if (!child.step) {
        if (exit_code == EX_TEMPFAIL || exit_code == EX_UNAVAILABLE)
            return refuse(number, Status::no_room,
                          "the job's quota has too little left for the new ranks");
        return refuse(number, Status::not_started,
                      fmt::format("its srun exited with status {}", exit_code));
    }
    if (exit_code != 0) {
        const std::string text = fmt::format("the spawned step of '{}' failed with status {}{}.",
                                             printable(child.spawn.child.apps.front().program),
                                             exit_code, survive_ ? "" : ", which ends its parent");
        mail_.send(mail_.self(), Notice{text, survive_ ? std::nullopt : std::optional(exit_code)});
    } else {
        check_for_missing_init(child);
    }
    children_.erase(number);
    std::vector<uint64_t> waiting;
    for (const auto& [other, sibling] : children_) {
        if (!sibling.refusal.empty()) waiting.push_back(other);
    }
    for (const uint64_t other : waiting) launch(other);
}

// MPI_Comm_spawn waits for the children's MPI_Init: in Open MPI by a lookup, and in MPICH unseen.
void Spawner::check_for_missing_init(const Child& child) {
    if (connected_steps_.contains(*child.step) || init_timeout_.pending()) return;
    const Notice notice{
        fmt::format(
            "the spawned program '{}' exited without MPI_Init, which its parent waits for.{}",
            printable(child.spawn.child.apps.front().program), survive_ ? "" : " Ending the step."),
        survive_ ? std::nullopt : std::optional(1)};
    init_timeout_ =
        Alarm(scheduler_, kTimeForParentToWait,
              [this, notice, step = *child.step, parent = child.request.from,
               by_mpi = child.spawn.by_mpi] {
                  if (!connected_steps_.contains(step) && (by_mpi || host_.has_open_lookup(parent)))
                      mail_.send(mail_.self(), notice);
              });
}

void Spawner::finish(std::chrono::milliseconds grace, Task done) {
    std::erase_if(children_, [](const auto& child) { return !child.second.srun; });
    if (children_.empty()) return done();
    on_finished_ = std::move(done);
    escalation_ = Alarm(scheduler_, grace, [this] {
        if (children_.empty()) return;
        setup_.say(fmt::format("ending {} with the parent.",
                               count_of(std::ssize(children_), "spawned step")));
        signal_all(SIGTERM);
        escalation_ = Alarm(scheduler_, kTimeToTerminate, [this] { signal_all(SIGKILL); });
    });
}

void Spawner::signal_all(int number) {
    for (const auto& [spawn, child] : children_) child.srun(number);
}

}  // namespace berth::pmi
