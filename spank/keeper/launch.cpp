#include "spank/keeper/launch.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "rendezvous/vote/messages.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/environment/opx_settings.hpp"
#include "reservation/environment/psm2_settings.hpp"
#include "reservation/planner/cores.hpp"

namespace berth::keeper {
namespace {

// Ranks come and go in bursts. What can wait for the ledger waits this long, and is written once.
constexpr int64_t kSyncDelayMs = 100;
constexpr int64_t kLapseMs = std::chrono::milliseconds(kLapseAfter).count();

// Past this many, a step's launches are served but not logged.
constexpr int kMaxLoggedLaunches = 10'000;

StepEntry entry_for(StepEntry entry, const LaunchShape& shape, const ClaimRequest& first) {
    entry.ranks = shape.ranks;
    entry.key_hash = first.key_hash;
    return entry;
}

}  // namespace

Launch::Launch(LaunchContext& context, LaunchShape shape, const ClaimRequest& first,
               StepEntry entry, bool granted)
    : context_(context),
      shape_(shape),
      request_(request_for(context.step, shape, first)),
      library_(first.library),
      can_share_(first.can_share),
      key_hash_(first.key_hash),
      holding_(context, entry_for(std::move(entry), shape, first), granted),
      granted_(granted),
      may_stay_(!granted && may_stay_on_node(context.step, shape, request_, first.caller)) {
    request_.queued_ms = holding_.entry().queued_ms;
    expected_until_ms_ = request_.queued_ms + kLapseMs;
    if (granted) seats_.emplace(*context.booking.grant());
}

bool Launch::takes(const Claimant& claimant, const LaunchShape& shape,
                   const ClaimRequest& request) const {
    const bool is_library = request.call == ClaimRequest::Call::library;
    if (shape != shape_ || request.library != library_ ||
        is_library != (request_.asking == Asking::qps))
        return false;
    if (granted_)
        return claimant.task && seats_->is_vacant(*claimant.task) &&
               (request.key_hash == key_hash_ || seats_->is_private(*claimant.task)) &&
               !cannot_share(seats_->grant(), request) && !context_.booking.held().contexts.empty();
    if (exit_code_ != 0 || faulted_) return arrived_ < shape_.ranks;
    if (std::ssize(members_) >= shape_.ranks) return false;
    if (is_library) return true;
    if (request.is_private() != request_.multi_ep) return false;
    // Independent tasks may each have a key of their own.
    return request.key_hash == key_hash_ || (shape.launcher == 0 && seats_ && pending_.empty() &&
                                             seats_->nearest_vacant([](int) { return 0; }, true));
}

void Launch::open(int connection, const Claimant& claimant, const ClaimRequest& request,
                  int64_t now_ms) {
    const auto [member, is_new] = members_.try_emplace(connection, Member{claimant});
    member->second.request = request;
    if (is_new && claimant.launcher) launcher_name_ = claimant.launcher->command;
    if (is_new && ++arrived_ == shape_.ranks && (exit_code_ != 0 || faulted_))
        expected_until_ms_.reset();
    pending_.push_back(connection);
    serve(now_ms);
}

void Launch::close(int connection, int64_t now_ms) {
    const auto member = members_.find(connection);
    if (member == members_.end() || !member->second.seat) return;
    seats_->close(*member->second.seat);
    sync_ms_ = sync_ms_.value_or(now_ms + kSyncDelayMs);
    if (!seats_->any_open()) sync();
}

void Launch::leave(int connection, int64_t now_ms) {
    const auto member = members_.find(connection);
    if (member == members_.end()) return;
    if (member->second.seat) seats_->leave(*member->second.seat);
    members_.erase(member);
    std::erase(pending_, connection);
    told_to_wait_.erase(connection);
    if (arrived_ >= shape_.ranks && members_.empty()) expected_until_ms_.reset();
    if (speaker_ == connection) {
        speaker_.reset();
        // The ranks on its other nodes would wait for these for ever.
        const Step& step = context_.step;
        context_.ends_step |= shape_.launcher == 0 && !may_start_ranks(step.shape) &&
                              step.shape.nodes > 1 && step.shape.has_mpi_type && !step.pmi;
        return serve(now_ms);
    }
    if (waiting_since_ms_ && pending_.empty()) {
        record({.outcome = StepOutcome::cancelled, .reason = "its ranks ended while they waited"},
               now_ms);
        waiting_since_ms_.reset();
        look_ms_.reset();
    }
    sync_ms_ = sync_ms_.value_or(now_ms + kSyncDelayMs);
    if (!seats_ || !seats_->any_open()) sync();
    // The next to come is planned afresh, as the node may have changed.
    if (seats_ && !granted_ && !seats_->any_taken()) seats_.reset();
}

void Launch::stop_expecting(int64_t now_ms) {
    expected_until_ms_.reset();
    if (!seats_) return;
    seats_->stop_expecting();
    sync_ms_ = now_ms;
}

std::optional<int64_t> Launch::due_ms() const {
    std::optional<int64_t> first;
    for (const auto& due : {look_ms_, sync_ms_, expected_until_ms_}) {
        if (due && (!first || due < first)) first = due;
    }
    return first;
}

void Launch::tick(int64_t now_ms) {
    if (expected_until_ms_ && *expected_until_ms_ <= now_ms) stop_expecting(now_ms);
    if (look_ms_ && *look_ms_ <= now_ms) {
        look_ms_.reset();
        serve(now_ms);
    }
    if (sync_ms_ && *sync_ms_ <= now_ms) sync();
}

void Launch::serve(int64_t now_ms) {
    while (!pending_.empty() && !speaker_) {
        if (exit_code_ != 0 || faulted_) {
            if (exit_code_ == 0 && !unmanaged_) unmanaged_ = answer_unmanaged();
            answer_first(exit_code_ != 0 ? ClaimAnswer{.exit_code = exit_code_} : *unmanaged_);
            continue;
        }
        if (look_ms_) break;
        Member& member = members_.at(pending_.front());
        const bool is_first = !seats_;
        const bool is_extra = member.seat && seats_->endpoints_open(*member.seat) > 0;
        const bool starts_round = is_first || !seats_->any_open();
        const auto seated = is_first ? plan(now_ms) : seat(member);
        if (!seated) {
            give_up(seated.error(), now_ms);
        } else if (*seated) {
            if (starts_round) expected_until_ms_ = now_ms + kLapseMs;
            sync_ms_ = sync_ms_.value_or(now_ms + kSyncDelayMs);
            waiting_since_ms_.reset();
            answer_first(answer_for(member));
        } else if (is_extra) {
            answer_first({.say = context_.say_once(
                              {fmt::format("no context is free for a rank's endpoint number {}. "
                                           "--hfi-endpoints-per-task reserves them",
                                           seats_->endpoints_open(*member.seat) + 1)}),
                          .fails = true});
        } else if (!is_first) {
            wait_or_refuse(
                {.busy = true,
                 .limit = Limit::contexts,
                 .reason = fmt::format("{} has given others what a rank did not open in time.",
                                       context_.step.facts.node)},
                now_ms);
        }
    }
    if (!look_ms_) return;
    for (const int connection : pending_) {
        if (told_to_wait_.insert(connection).second)
            context_.answers.emplace_back(connection, ClaimAnswer{.wait_seconds = wait_seconds()});
    }
}

// Plans for all, and seats the first, in one transaction.
Result<bool> Launch::plan(int64_t now_ms) {
    const bool may_wait = now_ms - waiting_since_ms_.value_or(now_ms) < 1000LL * wait_seconds();
    const auto attempt = [&]() -> Result<Plan> {
        const auto transaction = context_.storage.begin();
        if (!transaction) return pass_on(transaction);
        const Situation at = (*transaction)->situation();
        const Holdings holdings = context_.without_spare(at.holdings);
        Plan plan = plan_claim(at.with(holdings), request_, may_stay_, may_wait);
        auto stored = keep_promise(**transaction, plan.promise);
        if (stored && plan.outcome) {
            seats_.emplace(*plan.outcome);
            holding_.choose_groups(seats_->sharing_groups(at.inventory), holdings);
            Member& first = members_.at(pending_.front());
            first.seat = take_seat(first);
            stored = holding_.store(**transaction, state());
            if (!stored) {
                first.seat.reset();
                seats_.reset();
            }
        } else if (stored && plan.outcome.error().busy && may_wait && !holding_.is_stored()) {
            holding_.set_wants(plan.outcome.error().wants);
            stored = holding_.store(**transaction, state());
        }
        if (!stored && plan.outcome) return pass_on(stored);
        return plan;
    };
    auto plan = attempt();
    if (plan && !plan->outcome && plan->outcome.error().busy && context_.storage.drop_ended_jobs())
        plan = attempt();
    if (!plan) return pass_on(plan);
    quota_ = plan->quota;
    if (!plan->outcome) {
        wait_or_refuse(plan->outcome.error(), now_ms);
        return false;
    }
    Decision decision = decision_for(plan);
    decision.outcome = StepOutcome::claimed;
    if (!std::exchange(logged_, true)) record(std::move(decision), now_ms);
    return true;
}

int Launch::distance(const Member& member, int unit) const {
    const std::optional<int> own_choice = library_ == HfiLibrary::opx
                                              ? opx_settings_in(member.request.user).unit
                                              : psm2_settings_in(member.request.user).unit;
    if (own_choice) return unit == *own_choice ? 0 : 1;
    const Inventory& inventory = context_.step.inventory;
    return Distance(inventory.topology, inventory.find_hfi(unit)->cpus)
        .to(member.claimant.mask, {});
}

size_t Launch::take_seat(const Member& member) {
    std::map<int, int> distances;
    const auto to = [&](int unit) {
        if (!distances.contains(unit)) distances[unit] = distance(member, unit);
        return distances[unit];
    };
    const size_t seat =
        member.seat ? *member.seat
        : granted_  ? *member.claimant.task
                    : seats_->nearest_vacant(to, member.request.key_hash != key_hash_).value_or(0);
    // The count of ranks is the user's word. Past the job's CPUs, each counts once it opens.
    const Step& step = context_.step;
    seats_->open(seat, granted_ || shape_.ranks <=
                                       step.job.cores * step.inventory.topology.threads_per_core());
    return seat;
}

Result<bool> Launch::seat(Member& member) {
    const Seats before = *seats_;
    const size_t seat = take_seat(member);
    auto held = hold();
    if (held.value_or(false)) {
        member.seat = seat;
    } else {
        seats_ = before;
    }
    return held;
}

// The plan could not know where mpirun would bind each rank.
void Launch::move_nearer(const Member& member) {
    const Seat planned = seats_->grant().seats[*member.seat];
    const std::vector<int>& units = planned.units;
    if (granted_ || units.size() != 1 || planned.port != 0 || !seats_->is_private(*member.seat) ||
        seats_->endpoints_open(*member.seat) > 1)
        return;
    for (const Device& device : context_.step.inventory.devices) {
        if (!device.hfi || !device.active || device.unit == units[0] ||
            distance(member, device.unit) >= distance(member, units[0]))
            continue;
        const Seats before = *seats_;
        seats_->move(*member.seat, device.unit);
        if (hold().value_or(false)) return;
        seats_ = before;
    }
}

LaunchHolding::State Launch::state() const {
    LaunchHolding::State state{.is_planned = seats_.has_value(),
                               .queues = !pending_.empty() && exit_code_ == 0 && !faulted_};
    if (seats_) state.needed = seats_->needed(context_.step.inventory);
    for (const auto& [connection, member] : members_)
        state.processes.push_back(member.claimant.process);
    return state;
}

// Whether the launch has all that its seats need, after taking more if it must.
Result<bool> Launch::hold() {
    if (holding_.has(seats_->needed(context_.step.inventory))) return true;
    return holding_.take(state(), request_);
}

void Launch::sync() {
    sync_ms_.reset();
    holding_.sync(state());
}

ClaimAnswer Launch::answer_for(const Member& member) {
    if (granted_) return {};
    if (request_.asking == Asking::qps)
        return {.edits = {to_environment(seats_->grant().ranks[*member.seat])}};
    move_nearer(member);
    const Grant& grant = seats_->grant();
    const Seat& seat = grant.seats[*member.seat];
    if (seat.contexts == 0 && !may_stay_) {
        return {
            .say = context_.say_once({"a rank tried to open a context, and --hfi-contexts is 0"}),
            .fails = true};
    }
    // OPX cannot do without a context, so the MPI has to take another transport.
    if (seat.contexts == 0 && library_ == HfiLibrary::opx) {
        return {.say = context_.say_once(
                    {"warning: OPX is left out, as the job has no context for it"}),
                .fails = true};
    }
    auto [edits, notes] = opening_exports(grant, *member.seat, member.request.user, library_);
    if (library_ == HfiLibrary::psm2 && !seats_->is_private(*member.seat)) {
        const Device& device = *context_.step.inventory.find_hfi(seat.units[0]);
        const int own = seat.index % seat.contexts;
        const int group = holding_.entry().sharing_groups.at(device.name)[own];
        if (group != own && group < device.contexts)
            steer_to_group(edits, group, grant.ranks[*member.seat].sharers, device.contexts);
    }
    const bool is_verbose = context_.step.options.berth == Switch::verbose;
    if (is_verbose)
        notes.push_back(
            fmt::format("{} claims for {}", launch_name(context_.step, shape_), grant.summary()));
    std::copy_if(grant.notes.begin(), grant.notes.end(), std::back_inserter(notes),
                 [this](const std::string& note) {
                     return context_.step.declared || note.starts_with("warning");
                 });
    return {.edits = std::move(edits), .say = context_.say_once(notes)};
}

void Launch::wait_or_refuse(const Refusal& refusal, int64_t now_ms) {
    const int64_t waited_ms = now_ms - waiting_since_ms_.value_or(now_ms);
    if (refusal.busy && waited_ms < 1000LL * wait_seconds()) {
        if (!waiting_since_ms_) {
            waiting_since_ms_ = now_ms;
            told_to_wait_ = {pending_.front()};
            const std::string line =
                fmt::format("{} waits up to {} s: {}", launch_name(context_.step, shape_),
                            wait_seconds(), refusal.reason);
            context_.answers.emplace_back(
                pending_.front(), ClaimAnswer{.say = {line}, .wait_seconds = wait_seconds()});
            context_.storage.update_metrics();
        }
        look_ms_ = *waiting_since_ms_ + 1000LL * wait_seconds();
        return;
    }
    exit_code_ = refusal.busy ? vote::kExitBusy : vote::kExitNever;
    expected_until_ms_ = arrived_ < shape_.ranks ? std::optional(now_ms + kLapseMs) : std::nullopt;
    auto lines = refusal_lines(context_.step, shape_, refusal, static_cast<int>(waited_ms / 1000));
    if (!can_share_) lines.back() += " From libfabric 2.2, OPX can share contexts.";
    sync();
    Decision decision = decision_for(Plan{.outcome = tl::unexpected(refusal)});
    decision.verdict = join(lines, " ");
    record(std::move(decision), now_ms);
    waiting_since_ms_.reset();
    speaker_ = pending_.front();
    answer_first({.say = lines, .exit_code = exit_code_, .aborts = is_hydra_proxy(launcher_name_)});
}

// After a fault of Berth's own, its ranks go on under their variables.
void Launch::give_up(const Error& fault, int64_t now_ms) {
    faulted_ = true;
    sync_ms_ = now_ms + kSyncDelayMs;  // It may have a place in the queue.
    record({.outcome = StepOutcome::unmanaged, .reason = fault.message}, now_ms);
    waiting_since_ms_.reset();
}

// libberth has no variables to go on under, and with no queue pair it would leave the fabric. It
// gets the least that it can run on, on the device that it would have on an idle node.
ClaimAnswer Launch::answer_unmanaged() const {
    if (request_.asking != Asking::qps) return {};
    const Step& step = context_.step;
    const Holdings none;
    const auto plan =
        plan_claim({step.inventory, step.policy, none, step.job}, request_, false, true).outcome;
    if (!plan) return {};
    RankGrant rank = plan->ranks[0];
    rank.qps = std::min(rank.qps, 1);
    return {.edits = {to_environment(rank)}};
}

void Launch::answer_first(ClaimAnswer answer) {
    const int connection = pending_.front();
    pending_.pop_front();
    told_to_wait_.erase(connection);
    Member& member = members_.at(connection);
    member.request = {.key_hash = member.request.key_hash};
    context_.answers.emplace_back(connection, std::move(answer));
}

void Launch::record(Decision decision, int64_t now_ms) {
    if (holding_.entry().launch > kMaxLoggedLaunches) return;
    decision.launch = holding_.entry().launch;
    decision.launcher = launcher_name_;
    decision.ranks = shape_.ranks;
    decision.quota = quota_;
    decision.waited_ms = static_cast<int>(now_ms - waiting_since_ms_.value_or(now_ms));
    context_.decisions.push_back(std::move(decision));
}

int Launch::wait_seconds() const {
    return std::min(context_.step.options.wait.value_or(context_.step.policy.wait),
                    kMaxWaitSeconds);
}

}  // namespace berth::keeper
