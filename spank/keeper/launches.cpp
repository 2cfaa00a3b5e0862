#include "spank/keeper/launches.hpp"

#include <algorithm>

#include "reservation/environment/device_settings.hpp"
#include "reservation/environment/exports.hpp"
#include "reservation/environment/psm2_settings.hpp"
#include "runtime/claim/protocol.h"

namespace berth::keeper {

using Call = ClaimRequest::Call;
using Caller = ClaimRequest::Caller;

namespace {

constexpr const char* kMultiEp = "PSM2_MULTI_EP";

bool has_queue_pairs(const Step& step) {
    const auto& devices = step.inventory.devices;
    return step.options.qps != 0 &&
           std::any_of(devices.begin(), devices.end(),
                       [&](const Device& device) { return usable_qps(device, step.policy) > 0; });
}

}  // namespace

StepEntry Launches::new_entry(int64_t now_ms) {
    const spank::StepFacts& facts = context_.step.facts;
    ++launch_count_;
    return {.job = facts.job,
            .step = facts.step,
            .uid = facts.uid,
            .group = claim_group(launch_count_),
            .since = now_ms / 1000,
            .launch = launch_count_,
            .opened = true,
            .queued_ms = now_ms};
}

void Launches::hear(int connection, const Claimant& claimant, ClaimRequest request,
                    int64_t now_ms) {
    const Step& step = context_.step;
    Client& client = clients_[connection];
    if (request.library == HfiLibrary::opx) request.multi_ep = client.opx_multi_ep;
    if (request.call == Call::close) {
        client.endpoints = std::max(client.endpoints - 1, 0);
        if (client.unclaimed > 0) {
            --client.unclaimed;
        } else if (client.launch != nullptr) {
            client.launch->close(connection, now_ms);
        }
        return;
    }
    if (client.launch == nullptr) {
        client.shape = shape_of_launch(claimant, request,
                                       may_start_ranks(step.shape) ? 1 : step.facts.local_tasks);
    }
    std::optional<ClaimAnswer> answer;
    if (request.call == Call::init) {
        answer = request.library == HfiLibrary::opx ? start_opx(client, claimant, request)
                                                    : start_psm2(client, claimant, request);
    } else if (request.call == Call::open) {
        answer = answer_without_claim(client, request);
        if (answer && !answer->fails) ++client.unclaimed;
    } else {
        client.library = contexts_for_library(client, claimant, request);
        if (request.caller == Caller::berth_fabric && client.library->job_key.empty())
            client.library->job_key = provider_key(step, client.shape, request);
        const bool has_its_own =
            has_seat_in_grant(client, claimant) && !context_.booking.held().qps.empty();
        if (has_its_own) context_.booking.note_use(Asking::qps);
        if (has_its_own || !has_queue_pairs(step)) answer.emplace();
    }
    if (!answer && client.launch == nullptr)
        client.launch = launch_for(client, claimant, request, now_ms);
    if (request.call == Call::open && !(answer && answer->fails)) ++client.endpoints;
    if (answer || client.launch == nullptr) {
        context_.answers.emplace_back(connection, answer.value_or(ClaimAnswer{}));
    } else {
        client.launch->open(connection, claimant, request, now_ms);
    }
}

bool Launches::has_seat_in_grant(const Client& client, const Claimant& claimant) const {
    const auto& grant = context_.booking.grant();
    return grant && claimant.task &&
           client.shape == LaunchShape{0, static_cast<int>(grant->ranks.size())};
}

// Nothing if the process keeps what it has.
std::optional<bool> Launches::choose_multi_ep(const Client& client, const Claimant& claimant,
                                              const ClaimRequest& request) {
    const bool asked_for =
        context_.step.options.endpoints > 1 || psm2_settings_in(request.user).multi_ep;
    if (!asked_for && (request.user.contains(kMultiEp) || request.caller == Caller::program))
        return std::nullopt;
    // The ranks of a grant keep what they were given, unless they need more.
    const bool is_granted =
        has_seat_in_grant(client, claimant) && !context_.booking.held().contexts.empty();
    if (is_granted && request.caller != Caller::ofi_btl &&
        !cannot_share(*context_.booking.grant(), request)) {
        return asked_for ? std::nullopt : std::optional(context_.booking.grant()->sharers() <= 1);
    }

    forget_departed_shapes();
    const auto known = std::find_if(multi_ep_.begin(), multi_ep_.end(), [&](const MultiEp& entry) {
        return entry.shape == client.shape && entry.library == request.library;
    });
    if (known != multi_ep_.end()) return known->on;
    const auto transaction = context_.storage.begin();
    if (!transaction) return std::nullopt;  // Its claim will fail too, and log why.
    const Situation at = (*transaction)->situation();
    const Holdings holdings = context_.without_spare(at.holdings);
    const bool on = wants_multi_ep(at.with(holdings),
                                   request_for(context_.step, client.shape, request), request);
    multi_ep_.push_back({client.shape, request.library, on});
    return on;
}

ClaimAnswer Launches::start_psm2(const Client& client, const Claimant& claimant,
                                 const ClaimRequest& request) {
    ClaimAnswer answer{.edits = {missing_open_mpi_key(request)}};
    // With Berth's own, some releases of libpsm2 would report no HFI. It is set again at the open.
    if (request.caller != Caller::program && !request.user.contains("PSM2_DEVICES"))
        answer.edits.unset.emplace_back("PSM2_DEVICES");
    const auto on = choose_multi_ep(client, claimant, request);
    if (!on) return answer;
    answer.edits.set[kMultiEp] = *on ? "1" : "0";
    const auto own = lookup(request.user, kMultiEp);
    if (own && *on != psm2_settings_in(request.user).multi_ep)
        answer.say = context_.say_once({override_note(kMultiEp, *own)});
    return answer;
}

ClaimAnswer Launches::start_opx(Client& client, const Claimant& claimant,
                                const ClaimRequest& request) {
    client.opx_multi_ep =
        choose_multi_ep(client, claimant, request).value_or(context_.step.options.endpoints > 1);
    auto [edits, notes] = missing_opx_key(context_.step, client.shape, request);
    return {.edits = std::move(edits), .say = context_.say_once(notes)};
}

// For an endpoint that will take no context, or must not.
std::optional<ClaimAnswer> Launches::answer_without_claim(const Client& client,
                                                          const ClaimRequest& request) {
    const Step& step = context_.step;
    const auto& devices = step.inventory.devices;
    if (std::none_of(devices.begin(), devices.end(),
                     [](const Device& device) { return device.hfi && device.active; }))
        return ClaimAnswer{};
    if (request.caller == Caller::ofi_btl && !request.multi_ep) {
        // It would take the rank's only endpoint, and Open MPI does well without it.
        const bool was_chosen = names_ofi_btl(request.user);
        return ClaimAnswer{.say = was_chosen
                                      ? context_.say_once({"Open MPI's OFI BTL is left out, as it "
                                                           "needs a second context for each rank"})
                                      : std::vector<std::string>{},
                           .fails = true};
    }
    if (psm2_settings_in(request.user).without_hfi) {
        // So does Open MPI on one node, whose grant can go back at once.
        if (context_.lent.contexts.empty()) context_.booking.lapse(Asking::contexts);
        return ClaimAnswer{};
    }
    if (client.endpoints == 0 || request.is_private()) return std::nullopt;
    if (request.caller == Caller::program)
        return ClaimAnswer{};  // libpsm2 refuses it, as it always would.
    return ClaimAnswer{
        .say = context_.say_once(
            {"a rank opens a second endpoint, which needs --hfi-endpoints-per-task"}),
        .fails = true};
}

// libberth claims its contexts through the hook, if it opens any. Here it learns what to expect.
RankGrant Launches::contexts_for_library(const Client& client, const Claimant& claimant,
                                         const ClaimRequest& request) const {
    const Step& step = context_.step;
    RankGrant rank;
    if (has_seat_in_grant(client, claimant)) {
        rank = context_.booking.grant()->ranks[*claimant.task];
        if (!context_.booking.grant()->deferred) return rank;
    }
    const Holdings none;
    StepRequest contexts = request_for(step, client.shape, request);
    contexts.asking = Asking::contexts;
    const auto plan =
        plan_claim({step.inventory, step.policy, none, step.job}, contexts, false, true).outcome;
    if (plan) {
        rank.hfi_units = plan->ranks[0].hfi_units;
        rank.endpoints = plan->ranks[0].endpoints;
        rank.sharers = plan->sharers();
        rank.step_contexts = total_of(plan->resources.contexts);
    } else if (!may_stay_on_node(step, client.shape, contexts, Caller::program)) {
        // So that it tries, and hears why it cannot.
        rank.hfi_units = {0};
        rank.endpoints = rank.sharers = 1;
    }
    return rank;
}

Launch* Launches::launch_for(Client& client, const Claimant& claimant, const ClaimRequest& request,
                             int64_t now_ms) {
    const auto find = [&] {
        return std::find_if(launches_.begin(), launches_.end(), [&](const Launch& launch) {
            return launch.takes(claimant, client.shape, request);
        });
    };
    if (const auto launch = find(); launch != launches_.end()) return &*launch;

    // Slurm's tasks may be far more than open PSM2. Where they could never all fit, an unknown
    // program is on its own until another comes with its key.
    const Step& step = context_.step;
    if (request.is_unknown && client.shape == LaunchShape{0, step.facts.local_tasks} &&
        client.shape.ranks > kMaxSharers * usable_contexts(step.inventory, step.policy) &&
        !step.facts.environment.contains("SLURM_NTASKS_PER_NODE") &&
        std::none_of(launches_.begin(), launches_.end(),
                     [&](const Launch& launch) { return launch.has_key(request.key_hash); })) {
        client.shape.ranks = 1;
    }
    int ranks = client.shape.ranks;
    for (const Launch& launch : launches_) ranks += launch.ranks();
    if (launches_.size() >= kMaxLaunches || ranks > kMaxRanksInLaunches) return nullptr;

    // A task with another key than the first one's is on its own, and so are the rest.
    bool is_first_of_step = true;
    for (Launch& launch : launches_) {
        if (request.call != Call::open || client.shape.launcher != 0 ||
            !launch.is_direct_with(client.shape.ranks))
            continue;
        is_first_of_step = false;
        if (!launch.awaits_other_key(request.key_hash)) continue;
        launch.stop_expecting(now_ms);
        launch.tick(now_ms);
        client.shape.ranks = 1;
    }
    const auto& grant = context_.booking.grant();
    const bool needs_more =
        grant && ((request.caller == Caller::ofi_btl && grant->ranks[0].endpoints < 2) ||
                  cannot_share(*grant, request));
    const bool granted = request.call == Call::open && is_first_of_step && !needs_more &&
                         has_seat_in_grant(client, claimant) &&
                         !context_.booking.held().contexts.empty();
    return &launches_.emplace_back(context_, client.shape, request, new_entry(now_ms), granted);
}

void Launches::hang_up(int connection, int64_t now_ms) {
    const auto client = clients_.extract(connection);
    if (!client) return;
    if (client.mapped().launch != nullptr) client.mapped().launch->leave(connection, now_ms);
    forget_departed_shapes();
    tick(now_ms);
}

void Launches::forget_departed_shapes() {
    std::erase_if(multi_ep_, [this](const auto& entry) {
        return std::none_of(clients_.begin(), clients_.end(),
                            [&](const auto& other) { return other.second.shape == entry.shape; });
    });
}

std::optional<int64_t> Launches::due_ms() const {
    std::optional<int64_t> first;
    for (const Launch& launch : launches_) {
        if (const auto due = launch.due_ms(); due && (!first || due < first)) first = due;
    }
    return first;
}

void Launches::tick(int64_t now_ms) {
    for (Launch& launch : launches_) launch.tick(now_ms);
    launches_.remove_if([](const Launch& launch) { return launch.is_over(); });
}

bool Launches::any_waits() const {
    return std::any_of(launches_.begin(), launches_.end(),
                       [](const Launch& launch) { return launch.waits(); });
}

void Launches::wake(int64_t now_ms) {
    for (Launch& launch : launches_) launch.wake(now_ms);
    tick(now_ms);
}

Launches::Effects Launches::take_effects() {
    for (auto& [connection, answer] : context_.answers) {
        const auto client = clients_.find(connection);
        if (client == clients_.end() || !client->second.library || answer.wait_seconds) continue;
        RankGrant rank = *std::exchange(client->second.library, std::nullopt);
        if (const auto claimed = rank_grant_from(answer.edits.set).value_or(std::nullopt)) {
            rank.verbs_device = claimed->verbs_device;
            rank.qps = claimed->qps;
            rank.verbs_objects = claimed->verbs_objects;
            rank.step_qps = claimed->step_qps;
        }
        answer.edits.set = to_environment(rank);
        if (!hook_.empty()) answer.edits.set[BERTH_CLAIM_HOOK] = hook_;
    }
    return {std::exchange(context_.answers, {}), std::exchange(context_.decisions, {}),
            std::exchange(context_.ends_step, false)};
}

}  // namespace berth::keeper
