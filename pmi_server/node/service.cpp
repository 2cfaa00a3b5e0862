// Puts a node's PMI server together, and takes it through a step's life.
#include "pmi_server/service.hpp"

#include <dlfcn.h>

#include <csignal>
#include <filesystem>

#include "common/text.hpp"
#include "pmi_server/node/local_tasks.hpp"
#include "pmi_server/node/modex_server.hpp"
#include "pmi_server/node/router.hpp"
#include "pmi_server/node/spawn_check.hpp"
#include "pmi_server/node/task_variables.hpp"
#include "pmi_server/node/wire_server.hpp"
#include "pmi_server/pmix/server.hpp"
#include "rendezvous/net/stream.hpp"

namespace berth::pmi {
namespace {

// Slurm drains a node whose step takes a minute to end.
constexpr std::chrono::seconds kLeaveDeadline{10};
// Lets ranks whose waits have just failed say so, before they are killed.
constexpr std::chrono::seconds kOrphanGrace{2};
// Replies that a client has not read: several times the most that it may have asked for.
constexpr size_t kWireQueueBytes = size_t{8} << 20;

constexpr const char* kTableReader = "berth_tables.so";

std::vector<int> ranks_of(const ServiceSetup& setup) {
    std::vector<int> ranks;
    ranks.reserve(setup.ranks.size());
    for (const RankGrant& grant : setup.ranks) ranks.push_back(grant.rank);
    return ranks;
}

std::string beside_agent(const char* name) {
    std::error_code ignored;
    return std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename(name);
}

void* open_pmix_module() {
    return dlopen(beside_agent("berth_pmix.so").c_str(), RTLD_LAZY);
}

Result<std::unique_ptr<PmixServer>> load_pmix(Node& node, const ServiceSetup& setup,
                                              const StepSettings& settings) {
    void* module = open_pmix_module();
    void* make = module == nullptr ? nullptr : dlsym(module, kMakePmixServer);
    if (make == nullptr) return fail("cannot load the PMIx server: {}", dlerror());
    std::unique_ptr<PmixServer> server(
        reinterpret_cast<MakePmixServer*>(make)(node, setup, settings));
    berth_set_socket_hooks(server->hooks());
    if (auto started = server->start(); !started) return pass_on(started);
    return server;
}

class NodeService final : public Service, private Node {
  public:
    NodeService(Loop& loop, LinkPtr srun, ServiceSetup setup)
        : loop_(loop),
          scheduler_(loop),
          setup_(std::move(setup)),
          router_(loop, std::move(srun), {step_id(setup_.secret), setup_.member}, setup_.secret),
          monitor_(scheduler_, mail(), setup_.node, ranks_of(setup_)),
          directory_(mail(),
                     [this](const Layout& layout) { check(pmix_->add_foreign_step(layout)); }),
          waits_(scheduler_, mail(), directory_, monitor_.ranks(), setup_.node),
          node_values_(scheduler_, mail(), monitor_.ranks(), setup_.node, settings_),
          tasks_(mail(), monitor_.ranks()),
          modex_(scheduler_, mail(), monitor_.ranks(),
                 {[this](const Query& query, bool committed, OnReply done) {
                      pmix_->read_data(query, committed, std::move(done));
                  },
                  [this](int rank, const std::string& key) { return pmix_->holds(rank, key); }}) {
        mail().on<Start>(
            [this](const Header&, Start start) { check(open_step(std::move(start))); });
        mail().on<Query>(
            [this](const Header& header, const Query& query) { serve(header, query); });
        mail().on<Death>([this](const Header&, const Death& death) { pmix_->announce(death); });
        mail().on<Event>([this](const Header&, const Event& event) { pmix_->announce(event); });
        mail().on<StepGone>([this](const Header&, const StepGone& gone) {
            mail().give_up_on(gone.step);
            monitor_.step_gone(gone, settings_.survive);
        });
    }

    Result<> send_hello() {
        const auto contact = router_.listen(setup_.ports);
        if (!contact) return pass_on(contact);

        std::vector<std::string> complaints;
        settings_ = read_settings(setup_.environment, complaints);
        router_.tolerate_silence(std::chrono::seconds(settings_.silence_seconds));
        Hello hello{namespace_of(setup_.step_name, mail().self().step),
                    {setup_.node, to_runs(ranks_of(setup_))},
                    setup_.appnum,
                    setup_.universe_size,
                    *contact,
                    settings_};
        // Without the ranks' keys, the library can start while the hub gathers the layout.
        const bool with_keys = setup_.world_size <=
                               std::min(settings_.most_granted_ranks, settings_.most_mapped_ranks);
        if (!with_keys) mail().send(mail().hub(), hello);
        for (const std::string& complaint : complaints)
            mail().send(mail().hub(), Notice{complaint});

        auto pmix = load_pmix(*this, setup_, settings_);
        if (!pmix) return pass_on(pmix);
        pmix_ = std::move(*pmix);
        if (!with_keys) return {};
        for (const RankGrant& grant : setup_.ranks)
            hello.member.keys.push_back(pmix_->keys_of(grant.rank).standard);
        mail().send(mail().hub(), hello);
        return {};
    }

    void receive(Message message) override { router_.route(message); }

    void attach(int local_index, Fd socket, pid_t pid,
                std::function<void(Result<TaskVariables>)> done) override {
        const auto rank = rank_at(local_index);
        if (!rank || !tasks_.add(*rank, pid)) {
            return done(fail("task {} is unknown, or has attached already", local_index));
        }
        unserved_.push_back({local_index, std::move(socket), std::move(done)});
        serve_tasks();
    }

    void task_exited(int local_index, int wait_status) override {
        const auto rank = rank_at(local_index);
        if (!rank) return;
        monitor_.task_exited(*rank, wait_status);
        modex_.note_end(*rank);
    }

    void srun_lost(const Error& why) override {
        fault_ = Error{"the link to srun was lost: " + why.message};
        serve_tasks();
        waits_.abandon_all();
        mail().give_up_on(std::nullopt);
        if (on_left_) return finish();
        deadline_ = Timer(loop_, kOrphanGrace, [this] { tasks_.signal(RankSet::all(), SIGKILL); });
    }

    void shut_down(Task done) override {
        on_left_ = std::move(done);
        if (fault_ || step_ == nullptr) return finish();
        deadline_ = Timer(loop_, kLeaveDeadline, [this] { finish(); });
        router_.leave_tree([this] {
            const bool alone = setup_.members == 1 && !directory_.knows_other_steps();
            if (alone) return leave({});
            modex_.hand_over(directory_.knows_other_steps(),
                             [this](HandOver kept) { leave(std::move(kept)); });
        });
    }

  private:
    struct UnservedTask {
        int local_index;
        Fd socket;
        std::function<void(Result<TaskVariables>)> done;
    };

    std::optional<int> rank_at(int local_index) const {
        if (static_cast<size_t>(local_index) >= setup_.ranks.size()) return std::nullopt;
        return setup_.ranks[local_index].rank;
    }

    void check(const Result<>& outcome) {
        if (outcome) return;
        fault_ = outcome.error();
        const auto text =
            fmt::format("the PMI server on {} failed: {}.", setup_.node, fault_->message);
        mail().send(mail().hub(), Notice{text, 1});
        serve_tasks();
    }

    Result<> open_step(Start start) {
        router_.call_children(start);
        const auto step = directory_.add(mail().self().step, std::move(start.layout));
        if (!step) return pass_on(step);
        const Layout& layout = (*step)->layout;
        spawn_context_ = std::move(start.spawn_context);
        if (auto opened = pmix_->open_step(layout, spawn_context_); !opened) return opened;

        const SpawnContext parent = spawn_context_.value_or(SpawnContext());
        const WireIdentity identity{.name = layout.name,
                                    .node = setup_.node,
                                    .size = layout.size(),
                                    .universe = layout.universe,
                                    .spawner = parent.parent_namespace};
        wire_.emplace(static_cast<Node&>(*this), **step, identity, parent.keys, node_values_,
                      [this](int rank, std::string bytes) {
                          if (sockets_.contains(rank)) sockets_[rank]->write(std::move(bytes));
                      });
        open_tables(layout);
        monitor_.open_step(layout.name, step_of_namespace(parent.parent_namespace));
        step_ = *step;
        serve_tasks();
        return {};
    }

    // The ranks can do without them.
    void open_tables(const Layout& layout) {
        if (spawn_context_ || setup_.arguments.empty() || layout.members.size() == 1 ||
            layout.size() < settings_.fewest_table_ranks || layout.size() > table::kMaxRanks)
            return;
        std::vector<App> command = {{.program = setup_.arguments.front()}};
        if (!locate_programs(command, setup_.folder, search_path()) ||
            ::access(beside_agent(kTableReader).c_str(), R_OK) != 0 ||
            !may_preload(linkage_of(command.front().program),
                         linkage_of(beside_agent("berth-exec")).loader, setup_.environment))
            return;
        const auto find = [this](int rank, const std::string& key) {
            return monitor_.ranks().contains(rank) ? TableValue() : pmix_->value_of(rank, key);
        };
        tables_ = TableServer::open(loop_, setup_.scratch, layout.size(), find).value_or(nullptr);
    }

    std::string search_path() const { return lookup(setup_.environment, "PATH").value_or(""); }

    void serve_tasks() {
        if (step_ == nullptr && !fault_) return;
        for (UnservedTask& task : std::exchange(unserved_, {})) {
            task.done(admit(setup_.ranks[task.local_index], std::move(task.socket)));
        }
    }

    Result<TaskVariables> admit(const RankGrant& grant, Fd socket) {
        const int rank = grant.rank;
        if (fault_) return tl::unexpected(*fault_);
        auto from_pmix = pmix_->task_variables(rank);
        if (!from_pmix) return pass_on(from_pmix);
        if (auto attached = open_socket(rank, std::move(socket)); !attached)
            return pass_on(attached);
        const App* app =
            spawn_context_ ? &spawn_context_->apps.at(step_->layout.app_of(rank)) : nullptr;
        TaskVariables variables = task_variables(setup_.environment, step_->layout, grant, app);
        variables.set.merge(*from_pmix);
        if (tables_) variables.set["LD_PRELOAD"] = beside_agent(kTableReader);
        return variables;
    }

    Result<> open_socket(int rank, Fd socket) {
        const auto on_bytes = [this, rank](std::string_view bytes) {
            if (!wire_->receive(rank, bytes)) sockets_.erase(rank);
        };
        const auto on_end = [this, rank](const Error&) {
            wire_->closed(rank);
            sockets_.erase(rank);
        };
        auto stream = Stream::open(loop_, std::move(socket), kWireQueueBytes, {on_bytes, on_end});
        if (!stream) return pass_on(stream);
        sockets_[rank] = std::move(*stream);
        return {};
    }

    void serve(const Header& request, const Query& query) {
        if (!monitor_.ranks().contains(query.rank))
            return mail().answer(request, {Status::invalid});
        if (query.wants_data()) return modex_.serve(request, query);
        if (query.subject == Query::Subject::grant_keys) {
            return mail().answer(request, {Status::ok, pmix_->keys_of(query.rank).grant});
        }
        mail().answer(request, wire_ ? wire_->value_of(query.key) : Reply{Status::not_found});
    }

    // The hub's reply follows all that it has forwarded here, which must still be answered.
    void leave(HandOver kept) {
        Leave last{.completed = waits_.completed(), .kept = std::move(kept)};
        monitor_.end_all();
        for (const auto& [rank, report] : monitor_.ranks()) {
            modex_.note_end(rank);
            last.ranks.push_back(report);
        }
        mail().ask(mail().hub(), last,
                   [this](const Reply&) { modex_.when_idle([this] { finish(); }); });
    }

    // From the loop, since the caller may then destroy the service.
    void finish() {
        deadline_.cancel();
        if (on_left_) loop_.post(std::exchange(on_left_, nullptr));
    }

    void post(Task task) override {
        loop_.post([alive = std::weak_ptr(alive_), task = std::move(task)] {
            if (!alive.expired()) task();
        });
    }

    Mailbox& mail() override { return router_.mail(); }

    void find_step(StepId step, std::function<void(const KnownStep*)> done) override {
        directory_.find(step, std::move(done));
    }

    void find_members(const Group& group,
                      std::function<void(const std::vector<Address>&)> done) override {
        directory_.find_members(group, std::move(done));
    }

    void set_state(int rank, RankState state) override {
        monitor_.set_state(rank, state);
        if (state != RankState::running) modex_.note_end(rank);
    }

    void note_commit(int rank) override { modex_.note_commit(rank); }
    void note_shared() override { modex_.note_shared(); }

    bool arrive(const Group& group, int rank, int timeout, Task on_abandoned) override {
        return waits_.arrive(group, rank, timeout, std::move(on_abandoned));
    }

    void presume_arrived(const Group& group) override { waits_.presume_arrived(group); }

    void collect(const Group& group, Reply share, int timeout, OnReply done) override {
        if (fault_) return done({Status::unreachable});
        monitor_.note_collective(group);
        waits_.collect(group, std::move(share), timeout,
                       [this, done = std::move(done)](Reply reply) {
                           if (tables_ && !reply.bytes.empty()) tables_->withdraw_all();
                           done(std::move(reply));
                       });
    }

    void query(StepId step, const Query& query, int timeout, OnReply done) override {
        const bool own = step == mail().self().step;
        waits_.query(step, query, timeout,
                     [this, own, rank = query.rank, done = std::move(done)](Reply reply) {
                         if (tables_ && own && reply.ok()) tables_->withdraw(rank);
                         done(std::move(reply));
                     });
    }

    void spawn(int rank, Spawn request, OnReply done) override {
        const auto located =
            locate_programs(request.child.apps, tasks_.working_folder(rank), search_path());
        if (!located) {
            mail().send(mail().hub(), Notice{fmt::format("rank {} on {} cannot spawn: {}.", rank,
                                                         setup_.node, located.error().message)});
            return done({Status::not_started});
        }
        request.child.parent_namespace = step_->layout.name;
        request.child.parent_rank = rank;
        request.child.universe = step_->layout.universe;
        pass_on_defaults(setup_.environment, step_->layout, setup_.ranks.front(), request.child,
                         spawn_context_.has_value());
        request.without_contexts =
            !setup_.grant_path.empty() && setup_.ranks.front().hfi_units.empty();
        request.starter = beside_agent("berth-exec");
        for (const auto& variable : setup_.environment) {
            if (variable.first.starts_with("SLURM_JOB_")) request.allocation.insert(variable);
        }
        mail().ask(mail().hub(), request, std::move(done));
    }

    Loop& loop_;
    LoopScheduler scheduler_;
    ServiceSetup setup_;
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();
    StepSettings settings_;
    Router router_;
    RankMonitor monitor_;
    Directory directory_;
    Waits waits_;
    NodeValues node_values_;
    LocalTasks tasks_;
    ModexServer modex_;
    const KnownStep* step_ = nullptr;  // Once tasks can be served.
    std::optional<SpawnContext> spawn_context_;
    std::optional<WireServer> wire_;
    std::unique_ptr<TableServer> tables_;
    std::map<int, std::unique_ptr<Stream>> sockets_;  // Each rank's PMI_FD, while it is open.
    std::vector<UnservedTask> unserved_;
    std::optional<Error> fault_;
    Timer deadline_;
    Task on_left_;
    std::unique_ptr<PmixServer> pmix_;  // Last, so that its threads end first.
};

}  // namespace

void Service::preload() {
    open_pmix_module();
}

Result<std::unique_ptr<Service>> Service::start(Loop& loop, LinkPtr srun, ServiceSetup setup) {
    auto service = std::make_unique<NodeService>(loop, std::move(srun), std::move(setup));
    if (auto greeted = service->send_hello(); !greeted) return pass_on(greeted);
    return service;
}

}  // namespace berth::pmi
