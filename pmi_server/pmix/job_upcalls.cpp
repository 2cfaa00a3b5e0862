// A client's life, abort, spawn and events.
#include <sys/wait.h>

#include "common/text.hpp"
#include "pmi_server/pmix/host.hpp"
#include "pmi_server/pmix/tap.hpp"
#include "pmi_server/protocol/reports.hpp"
#include "pmi_server/wire/session.hpp"
#include "pmi_server/wire/spawn_request.hpp"

namespace berth::pmi {
namespace {

// Marks an event that came from the hub, which the library hands straight back to its host.
constexpr const char* kRelayed = "berth.relayed";

template <RankState state>
pmix_status_t on_client(const pmix_proc_t* proc, void*, pmix_op_cbfunc_t, void*) {
    if (const auto rank = rank_of(*proc)) {
        state == RankState::running ? start_tap(*rank) : stop_tap(*rank);
        pmix_host.node->post([rank] { pmix_host.node->set_state(*rank, state); });
    }
    return PMIX_OPERATION_SUCCEEDED;
}

// The caller is left waiting until the step is killed, so that it cannot exit with another code.
pmix_status_t on_abort(const pmix_proc_t* proc, void*, int code, const char message[],
                       pmix_proc_t[], size_t, pmix_op_cbfunc_t, void*) {
    const auto rank = rank_of(*proc);
    if (!rank) return PMIX_ERR_NOT_SUPPORTED;
    post_to_hub(abort_notice(*rank, pmix_host.node_name, code, message == nullptr ? "" : message));
    return PMIX_SUCCESS;
}

void apply_directives(InfoSpan infos, App& app, Spawn& spawn) {
    static const std::map<std::string_view, std::string_view> mpi_keys = {
        {PMIX_HOST, "host"}, {PMIX_WDIR, "wdir"}, {PMIX_MAPBY, "map_by"}};
    for (const auto& [pmix_key, mpi_key] : mpi_keys) {
        if (const auto value = find_text(infos, pmix_key))
            apply_spawn_info(mpi_key, *value, app, spawn);
    }
    for (const pmix_info_t& info : infos) {
        const pmix_envar_t& variable = info.value.data.envar;
        if (info.key == std::string_view(PMIX_SET_ENVAR) && info.value.type == PMIX_ENVAR &&
            variable.envar != nullptr && variable.value != nullptr) {
            app.environment[variable.envar] = variable.value;
        }
    }
}

pmix_status_t on_spawn(const pmix_proc_t* proc, const pmix_info_t info[], size_t info_count,
                       const pmix_app_t apps[], size_t app_count, pmix_spawn_cbfunc_t done,
                       void* context) {
    const auto rank = rank_of(*proc);
    if (!rank) return PMIX_ERR_NOT_SUPPORTED;
    Spawn spawn;
    for (const pmix_app_t& given : std::span(apps, app_count)) {
        if (given.cmd == nullptr || given.maxprocs < 1) return PMIX_ERR_BAD_PARAM;
        App app{given.cmd, to_strings(given.argv), given.maxprocs, read_environment(given.env),
                given.cwd == nullptr ? "" : given.cwd};
        if (app.arguments.empty()) app.arguments.push_back(app.program);
        apply_directives({given.info, given.ninfo}, app, spawn);
        const std::vector<std::string> own_hosts = app.hosts;
        apply_directives({info, info_count}, app, spawn);
        if (!own_hosts.empty()) app.hosts = own_hosts;
        spawn.child.apps.push_back(std::move(app));
    }
    // The library sends the caller the new step's keys, so those must be registered first.
    const auto on_reply = [=](const Reply& reply) {
        const auto answer = [=](const KnownStep*) {
            done(to_pmix(reply.status), to_proc(reply.bytes, 0).nspace, context);
        };
        const auto child = step_of_namespace(reply.bytes);
        child ? pmix_host.node->find_step(*child, answer) : answer(nullptr);
    };
    pmix_host.node->post([=] { pmix_host.node->spawn(*rank, spawn, on_reply); });
    return PMIX_SUCCESS;
}

pmix_status_t on_event(pmix_status_t code, const pmix_proc_t* source, pmix_data_range_t range,
                       pmix_info_t info[], size_t info_count, pmix_op_cbfunc_t, void*) {
    const bool stays =
        range == PMIX_RANGE_LOCAL || range == PMIX_RANGE_PROC_LOCAL || range == PMIX_RANGE_RM;
    if (stays || source == nullptr || source->nspace != pmix_host.name ||
        has_flag({info, info_count}, kRelayed)) {
        return PMIX_OPERATION_SUCCEEDED;
    }
    post_to_hub(Event{pmix_host.self, range == PMIX_RANGE_NAMESPACE,
                      pack(&code, 1, PMIX_STATUS) + pack(source, 1, PMIX_PROC) +
                          pack(&range, 1, PMIX_DATA_RANGE) + pack_infos({info, info_count})});
    return PMIX_OPERATION_SUCCEEDED;
}

void notify_clients(pmix_status_t code, const pmix_proc_t& source, pmix_data_range_t range,
                    Infos infos) {
    // The library reads both after the call has returned.
    const auto kept = std::make_shared<std::pair<pmix_proc_t, Infos>>(
        source, std::move(infos.add_flag(kRelayed)));
    void* context = keep(kept);
    const auto on_sent = [](pmix_status_t, void* sent) { release_kept(sent); };
    if (PMIx_Notify_event(code, &kept->first, range, kept->second.data(), kept->second.size(),
                          on_sent, context) != PMIX_SUCCESS) {
        release_kept(context);
    }
}

// Without this, the library refuses a handler whose codes include a system event.
pmix_status_t on_register_events(pmix_status_t*, size_t, const pmix_info_t[], size_t,
                                 pmix_op_cbfunc_t, void*) {
    return PMIX_OPERATION_SUCCEEDED;
}

// The library gathers connections that close together into one event.
void on_lost_clients(size_t, pmix_status_t, const pmix_proc_t* source, pmix_info_t info[],
                     size_t info_count, pmix_info_t[], size_t,
                     pmix_event_notification_cbfunc_fn_t done, void* context) {
    std::vector<const pmix_proc_t*> lost = {source};
    for (const pmix_info_t& item : InfoSpan(info, info_count)) {
        if (item.key == std::string_view(PMIX_PROCID) && item.value.type == PMIX_PROC)
            lost.push_back(item.value.data.proc);
    }
    for (const pmix_proc_t* client : lost) {
        const auto rank = client == nullptr ? std::nullopt : rank_of(*client);
        if (!rank || tap_follows(RankSet::of({*rank}))) continue;  // The tap has told of it.
        pmix_host.node->post([rank] { pmix_host.node->set_state(*rank, RankState::dropped); });
    }
    if (done != nullptr) done(PMIX_EVENT_ACTION_COMPLETE, nullptr, 0, nullptr, nullptr, context);
}

}  // namespace

void announce_death(const Death& death) {
    const int status = death.rank.wait_status.value_or(0);
    const int exit_code = exit_code_of(status);
    const pmix_proc_t dead = to_proc(death.name, death.rank.rank);
    Infos infos;
    infos.add(PMIX_EVENT_AFFECTED_PROC, &dead, PMIX_PROC).add(PMIX_EXIT_CODE, &exit_code, PMIX_INT);
    notify_clients(WIFSIGNALED(status) ? PMIX_ERR_PROC_ABORTED_BY_SIG : PMIX_ERR_PROC_TERM_WO_SYNC,
                   dead, PMIX_RANGE_LOCAL, std::move(infos));
}

void announce_event(const Event& event) {
    Unpacker unpacker(event.packed);
    pmix_status_t code = 0;
    pmix_proc_t source{};
    pmix_data_range_t range = 0;
    if (unpacker.get(&code, 1, PMIX_STATUS) && unpacker.get(&source, 1, PMIX_PROC) &&
        unpacker.get(&range, 1, PMIX_DATA_RANGE)) {
        if (auto infos = unpacker.infos()) notify_clients(code, source, range, std::move(*infos));
    }
}

pmix_status_t watch_for_lost_clients() {
    pmix_status_t code = PMIX_ERR_LOST_CONNECTION;
    const pmix_status_t handler =
        PMIx_Register_event_handler(&code, 1, nullptr, 0, on_lost_clients, nullptr, nullptr);
    return std::min<pmix_status_t>(handler, PMIX_SUCCESS);
}

void add_job_upcalls(pmix_server_module_t& upcalls) {
    upcalls.client_connected = on_client<RankState::running>;
    upcalls.client_finalized = on_client<RankState::finalized>;
    upcalls.abort = on_abort;
    upcalls.spawn = on_spawn;
    upcalls.notify_event = on_event;
    upcalls.register_events = on_register_events;
}

}  // namespace berth::pmi
