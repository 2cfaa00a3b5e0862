// Puts the hub together: routes mail between agents and steps, and decides when the step must end.
#include "pmi_server/hub.hpp"

#include "common/stall_advice.hpp"
#include "common/text.hpp"
#include "pmi_server/hub/child_srun.hpp"
#include "pmi_server/hub/finished_members.hpp"
#include "pmi_server/hub/names.hpp"
#include "pmi_server/hub/peer_hubs.hpp"
#include "pmi_server/hub/slow_requests.hpp"
#include "pmi_server/hub/spawner.hpp"
#include "pmi_server/hub/step_start.hpp"
#include "pmi_server/hub/watchdog.hpp"
#include "pmi_server/protocol/reports.hpp"

namespace berth::pmi {
namespace {

using namespace std::chrono_literals;

// For the other ranks to hear of a death and exit by themselves.
constexpr auto kDeathGrace = 3s;
// A step that is being cancelled loses its agents too, and that is no news.
constexpr auto kTimeToExplainLoss = 1s;
// Slurm tells srun that the tasks have ended, and an agent's report of how may come later.
constexpr auto kTimeForLastReports = 10s;
// For children that are ending anyway, and whose last output would be lost.
constexpr auto kTimeForChildrenToEnd = 5s;
// For the other side of a connect to contact this hub.
constexpr auto kPeerTimeout = 60s;
// Each death goes to every agent, so those of a step that dies as a whole must be cut short.
constexpr size_t kMaxAnnouncedDeaths = 1024;
constexpr size_t kMaxNotices = 100;

class StepHub final : public Hub, private SpawnHost {
  public:
    StepHub(Loop& loop, std::vector<LinkPtr> members, HubSetup setup)
        : loop_(loop),
          scheduler_(loop),
          setup_(std::move(setup)),
          members_(std::move(members)),
          origin_(read_spawn_origin(setup_.environment)),
          mail_({step_id(setup_.secret), kHub}, transmitter()),
          finished_(mail_.self(), transmitter()),
          peers_(loop, mail_.self(), peers_setup()),
          names_(scheduler_, mail_,
                 [this](const auto& done) {
                     peers_.join(layout_, [this, done] { done(peers_.present()); });
                 }),
          watchdog_(scheduler_, mail_,
                    {[this](StepId step) { return layout_of(step); },
                     [this](bool waiting) { watch_members(waiting); },
                     [this](const Notice& notice) { notify(notice, true); },
                     [this](const std::string& text) { say(text); }}),
          spawner_(scheduler_, mail_, *this, setup_),
          slow_requests_(loop, mail_, setup_.job) {
        mail_.on<Hello>([this](const Header& header, Hello hello) {
            on_hello(header.from.member, std::move(hello));
        });
        mail_.on<Leave>([this](const Header& header, Leave final_state) {
            on_leave(header, std::move(final_state));
        });
        mail_.on<FindLayout>(
            [this](const Header& header, FindLayout wanted) { find_layout(header, wanted.step); });
        mail_.on<Notice>([this](const Header&, const Notice& notice) { notify(notice); });
        mail_.on<Death>([this](const Header& header, const Death& death) {
            on_rank_death(header.from, death);
            conclude_if_known();
        });
        mail_.on<Event>([this](const Header&, const Event& event) {
            spread(event, event.origin, !event.step_only);
        });
        mail_.on<ListSteps>([this](const Header& header, ListSteps) {
            std::vector<std::string> names = {layout_.name};
            for (const StepId step : peers_.present()) names.push_back(layout_of(step)->name);
            mail_.answer(header, {Status::ok, join(names, ",")});
        });
        mail_.on<CleanExit>(
            [this](const Header& header, CleanExit) { exited_cleanly_.insert(header.from.step); });
        mail_.on<LinkBroke>([this](const Header& header, const LinkBroke& broke) {
            if (finished_.has(broke.member) || is_lost(broke.member)) return;
            fail_soon(kTimeToExplainLoss,
                      {fmt::format("the PMI link from {} to {} failed: {}.",
                                   node_of(header.from.member), node_of(broke.member), broke.why),
                       1});
        });
    }

    void receive(int, Message message) override { route(message); }

    void member_lost(int member, const Error& why) override {
        if (finished_.has(member)) return;
        members_.at(member).reset();
        has_lost_member_ = true;
        watchdog_.forget(member);
        // This names the cause better than its neighbours' broken links.
        failure_.cancel();
        fail_soon(why.code == ETIMEDOUT ? 0s : kTimeToExplainLoss,
                  {fmt::format("lost the PMI server on {}: {}. Ending the step.", node_of(member),
                               why.message),
                   1});
        conclude_if_known();
    }

    void finish(Task done) override {
        finishing_ = true;
        failure_.cancel();
        on_finished_ = std::move(done);
        last_reports_ = Timer(loop_, kTimeForLastReports, [this] { conclude(); });
        conclude_if_known();
    }

  private:
    struct LayoutWanted {
        Header request;
        Timer timeout;
    };

    Mailbox::Transmit transmitter() {
        return [this](const Header& header, Message message) {
            if (forward(header.to, message)) return;
            undelivered_.push_back(std::move(message));
            if (delivery_.pending()) return;
            delivery_ = Timer(loop_, 0ms, [this] {
                for (const Message& own : std::exchange(undelivered_, {})) route(own);
            });
        };
    }

    // False if no link can take it there.
    bool forward(const Address& to, const Message& message) {
        if (to.step != mail_.self().step) return peers_.send(to.step, message);
        if (!is_serving(to.member)) return false;
        members_[to.member]->send(message.type, message.body);
        return true;
    }

    bool is_serving(int member) const { return !is_lost(member) && !finished_.has(member); }

    bool is_lost(int member) const {
        return static_cast<size_t>(member) >= members_.size() || !members_[member];
    }

    void route(const Message& message) {
        const auto routed = header_of(message).and_then([&](const Header& header) -> Result<> {
            if (header.to == mail_.self()) return mail_.deliver(message);
            if (!forward(header.to, message)) finished_.answer_undeliverable(header, message);
            return {};
        });
        if (!routed) notify({"srun's PMI hub got " + routed.error().message + ".", 1});
    }

    PeerHubs::Setup peers_setup() {
        return {
            .folder =
                origin_ ? origin_->contact_folder : contact_folder(setup_.environment, setup_.job),
            .other_hosts = !lookup(setup_.environment, "BERTH_MEETING_DIR").value_or("").empty(),
            .ports = setup_.ports,
            .on_message = [this](const Message& message) { route(message); },
            .on_joined = [this](StepId step) { on_peer_joined(step); },
            .on_gone = [this](StepId step) { on_peer_gone(step); },
            .say = setup_.say};
    }

    void on_hello(int member, Hello hello) {
        if (is_lost(member) || !layout_.members.empty()) return;
        hellos_[member] = std::move(hello);
        if (hellos_.size() < members_.size()) return;
        std::vector<Hello> in_order;
        for (auto& [index, received] : std::exchange(hellos_, {}))
            in_order.push_back(std::move(received));
        settings_ = in_order.front().settings;
        watchdog_.configure(settings_);
        names_.configure(settings_);
        spawner_.set_survive(settings_.survive);
        tolerate_silence();

        const auto start = make_start(in_order);
        if (!start) return open_step(start);
        layout_ = start->layout;
        if (!origin_) return open_step(start);
        peers_.join(layout_, [this, start] {
            mail_.ask(
                {origin_->parent, kHub}, ChildStarted{origin_->spawn},
                [this, start](const Reply& reply) {
                    auto spawn_context = decode<SpawnContext>(reply.bytes);
                    if (!spawn_context)
                        return open_step(fail("the step that spawned this one cannot be reached"));
                    Start spawned = *start;
                    open_step(
                        inherit(spawned, std::move(*spawn_context)).map([&] { return spawned; }));
                });
        });
    }

    void open_step(const Result<Start>& start) {
        if (!start) return notify({"PMI cannot start: " + start.error().message + ".", 1});
        layout_ = start->layout;
        mail_.send({mail_.self().step, 0}, *start);
    }

    void on_leave(const Header& request, Leave final_state) {
        mail_.answer(request, {});
        finished_.add(request.from.member, std::move(final_state));
        watchdog_.forget(request.from.member);
        conclude_if_known();
    }

    bool has_failed() const { return killed_ || deaths_ > 0 || has_lost_member_; }
    bool have_all_left() const { return finished_.size() == members_.size(); }

    // Only the job's other steps need to know how this one ended.
    void conclude_if_known() {
        if (on_finished_ && (has_failed() || have_all_left() || peers_.present().empty()))
            conclude();
    }

    void conclude() {
        last_reports_.cancel();
        // An agent reports a death at once, so one that is only slow to leave has none.
        if (!has_failed()) {
            for (const StepId step : peers_.present()) mail_.send({step, kHub}, CleanExit{});
        }
        spawner_.finish(
            has_failed() ? 0s : kTimeForChildrenToEnd,
            [this, done = std::exchange(on_finished_, nullptr)] { peers_.leave(done); });
    }

    void join_peers(Task done) override { peers_.join(layout_, std::move(done)); }
    std::vector<StepId> peer_steps() const override { return peers_.present(); }
    bool has_open_lookup(const Address& agent) const override {
        return names_.keeps_waiting(agent);
    }

    std::optional<std::string> reachable_at() const override {
        return peers_.is_open() ? std::optional(peers_.folder()) : std::nullopt;
    }

    Result<Signaller> start_srun(std::vector<std::string> arguments, const Environment& environment,
                                 std::function<void(int)> on_exit) override {
        auto srun = ChildSrun::start(loop_, std::move(arguments), environment, std::move(on_exit));
        if (!srun) return pass_on(srun);
        return [owner = std::shared_ptr<ChildSrun>(std::move(*srun))](int number) {
            owner->signal(number);
        };
    }

    const Layout* layout_of(StepId step) const override {
        return step == mail_.self().step ? &layout_ : peers_.layout_of(step);
    }

    std::string node_of(int member) const {
        if (static_cast<size_t>(member) < layout_.members.size())
            return layout_.members[member].node;
        return hellos_.contains(member) ? hellos_.at(member).member.node
                                        : fmt::format("node {} of the step", member);
    }

    void find_layout(const Header& request, StepId step) {
        if (const Layout* known = layout_of(step))
            return mail_.answer(request, {Status::ok, encode(*known)});
        layouts_wanted_.emplace(
            step, LayoutWanted{request,
                               Timer(loop_, kPeerTimeout, [this, step] { answer_wanted(step); })});
        peers_.join(layout_, [] {});
    }

    void answer_wanted(StepId step) {
        const Layout* known = layout_of(step);
        const Reply reply =
            known == nullptr ? Reply{Status::not_found} : Reply{Status::ok, encode(*known)};
        while (const auto wanted = layouts_wanted_.extract(step))
            mail_.answer(wanted.mapped().request, reply);
    }

    void on_peer_joined(StepId step) {
        answer_wanted(step);
        names_.look_again();
    }

    void on_peer_gone(StepId step) {
        mail_.give_up_on(step);
        const bool is_parent = origin_ && origin_->parent == step;
        const bool failed =
            !exited_cleanly_.contains(step) && !is_parent && !spawner_.has_spawned(step);
        spread(StepGone{step, failed ? peers_.layout_of(step)->name : ""}, mail_.self(), false);
        if (is_parent) notify({"ending a spawned step, since its parent has gone.", 1});
    }

    // To every agent but its origin. What began in this step may go on to the job's other steps.
    template <class T>
    void spread(const T& news, const Address& origin, bool to_other_steps) {
        for (int member = 0; member < std::ssize(members_); ++member) {
            const Address agent{mail_.self().step, member};
            if (agent != origin && is_serving(member)) mail_.send(agent, news);
        }
        if (!to_other_steps || origin.step != mail_.self().step) return;
        for (const StepId step : peers_.present()) mail_.send({step, kHub}, news);
    }

    void on_rank_death(const Address& from, const Death& death) {
        const bool own = from.step == mail_.self().step;
        if (!own || ++deaths_ <= kMaxAnnouncedDeaths) spread(death, {from.step, kHub}, true);
        if (!own || death.rank.state == RankState::absent || settings_.survive) return;
        const int status = death.rank.wait_status.value_or(0);
        const Notice end{fmt::format("rank {} on {} {}. Ending the step.", death.rank.rank,
                                     death.node, describe(death.rank)),
                         status == 0 ? 1 : exit_code_of(status)};
        if (status != 0) return fail_soon(kDeathGrace, end);
        if (!liveness_check_.pending())
            liveness_check_ =
                Timer(loop_, kDeathGrace, [this, end] { fail_if_any_rank_runs(end); });
    }

    // A crash behind a wrapper looks just like a program that does not bother to finalize. It does
    // harm only if it leaves other ranks behind.
    void fail_if_any_rank_runs(const Notice& end) {
        const Group everyone{Operation::get, "liveness", {{mail_.self().step, RankSet::all()}}};
        for (int member = 0; member < std::ssize(members_); ++member) {
            mail_.ask({mail_.self().step, member}, Probe{{everyone.key()}, everyone},
                      [this, end](const Reply& reply) {
                          for (const RankReport& rank : decode<std::vector<RankReport>>(reply.bytes)
                                                            .value_or(std::vector<RankReport>())) {
                              if (rank.state == RankState::running && !rank.ended() &&
                                  !failure_.pending())
                                  notify(end);
                          }
                      });
        }
    }

    void tolerate_silence() {
        for (int member = 0; member < std::ssize(members_); ++member) {
            if (is_lost(member)) continue;
            members_[member]->tolerate_silence(std::chrono::seconds(settings_.silence_seconds));
            members_[member]->on_silence(
                [this, member, alive = std::weak_ptr(alive_)](bool silent) {
                    if (!alive.expired()) report_silence(member, silent);
                });
        }
    }

    void report_silence(int member, bool silent) {
        if (!silent) return notify({node_of(member) + " answers again."});
        notify(
            {fmt::format("{} has stopped answering. The step waits for it for up to {} s "
                         "(BERTH_SILENCE_SECONDS).",
                         node_of(member), settings_.silence_seconds)});
    }

    void watch_members(bool closely) {
        for (const LinkPtr& link : members_) {
            if (link) link->watch_closely(closely);
        }
    }

    void fail_soon(std::chrono::milliseconds delay, Notice notice) {
        if (failure_.pending()) return;
        failure_ = Timer(loop_, delay, [this, notice = std::move(notice)] { notify(notice); });
    }

    void say(const std::string& text) const {
        if (killed_) return;
        for (const std::string_view line : split(text, "\n")) setup_.say(std::string(line));
        if (is_stall_report(text))
            setup_.say(stall_advice(fmt::format("{}.{}", setup_.job, setup_.step)));
    }

    // Many agents may report the same thing, and a step that is ending has said why.
    void notify(const Notice& notice, bool vital = false) {
        if (killed_ || (finishing_ && notice.exit_code)) return;
        if ((vital || notice.exit_code || said_.size() < kMaxNotices) &&
            said_.insert(notice.text).second) {
            say(notice.text);
            if (said_.size() == kMaxNotices)
                setup_.say("further notices from the PMI server are left out.");
        }
        if (!notice.exit_code) return;
        killed_ = true;
        setup_.kill_step(*notice.exit_code);
    }

    Loop& loop_;
    LoopScheduler scheduler_;
    HubSetup setup_;
    std::vector<LinkPtr> members_;  // Null once lost.
    std::optional<SpawnOrigin> origin_;
    std::map<int, Hello> hellos_;
    Layout layout_;
    StepSettings settings_;
    Mailbox mail_;
    FinishedMembers finished_;
    PeerHubs peers_;
    Names names_;
    Watchdog watchdog_;
    Spawner spawner_;
    SlowRequests slow_requests_;
    std::multimap<StepId, LayoutWanted> layouts_wanted_;
    std::vector<Message> undelivered_;
    Timer delivery_, failure_, liveness_check_, last_reports_;
    Task on_finished_;  // From finish() until it is known how the step ended.
    std::set<std::string> said_;
    std::set<StepId> exited_cleanly_;
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // The links outlive the hub.
    size_t deaths_ = 0;
    bool has_lost_member_ = false;
    bool killed_ = false;
    bool finishing_ = false;
};

}  // namespace

std::unique_ptr<Hub> Hub::start(Loop& loop, std::vector<LinkPtr> members, HubSetup setup) {
    return std::make_unique<StepHub>(loop, std::move(members), std::move(setup));
}

}  // namespace berth::pmi
