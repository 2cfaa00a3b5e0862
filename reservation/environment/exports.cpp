#include "reservation/environment/exports.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/hfi_variables.hpp"

namespace berth {
namespace {

using namespace variables;

Value yield_when_idle(const Subject& s) {
    return only_if(s.oversubscribed, "1");
}
Value affinity_off(const Subject& s) {
    return only_if(s.bound || s.oversubscribed, "0");
}
// One queue pair of each rank goes to its datagrams.
std::optional<int> connections_each(const Subject& s) {
    return s.qps ? std::optional(std::max(1, *s.qps - 1)) : std::nullopt;
}
// Advice never raises a library's own limit.
Value if_below(int own_limit, std::optional<int> limit) {
    return only_if(limit && *limit < own_limit, std::to_string(limit.value_or(0)));
}
// UCX connects no peer if the job has more ranks than this.
Value ucx_connections(const Subject& s) {
    return if_below(256, s.qps ? connections_each(s) : s.largest_mesh);
}
Value mvapich_connections(const Subject& s) {
    return if_below(64, connections_each(s));
}
// From this many ranks on, MVAPICH2 keeps to its limit of connections.
Value mvapich_threshold(const Subject& s) {
    if (s.qps) return "1";
    return s.largest_mesh ? if_below(512, *s.largest_mesh + 1) : Leave{};
}

// A firm value replaces the user's, with a note. Advice yields to it.
enum Strength { firm, advice };

struct Variable {
    const char* name;
    Strength strength;
    Value (*value)(const Subject&);
    std::optional<HfiLibrary> read_at_open;  // By this library, as an endpoint opens and no sooner.
};

// NOLINTNEXTLINE(modernize-avoid-c-arrays): the compiler counts the rows.
constexpr Variable kVariables[] = {
    // libpsm2, and so every MPI above it
    {"PSM2_MAX_CONTEXTS_PER_JOB", firm, psm2_cap, HfiLibrary::psm2},
    {"PSM2_RANKS_PER_CONTEXT", firm, psm2_ranks_per_context, HfiLibrary::psm2},
    {"PSM2_SHAREDCONTEXTS", firm, psm2_sharing, HfiLibrary::psm2},
    {"PSM2_MULTI_EP", firm, psm2_multi_ep},
    {"PSM2_DEVICES", firm, psm2_devices, HfiLibrary::psm2},
    {"PSM2_MULTIRAIL", firm, psm2_multirail, HfiLibrary::psm2},
    {"PSM2_MULTIRAIL_MAP", firm, psm2_rail_map, HfiLibrary::psm2},
    {"HFI_UNIT", firm, psm2_unit, HfiLibrary::psm2},
    {"MPI_LOCALRANKID", firm, hint_rank, HfiLibrary::psm2},
    {"MPI_LOCALNRANKS", firm, hint_count, HfiLibrary::psm2},
    {"HFI_NO_CPUAFFINITY", advice, [](const Subject& s) { return only_if(s.hfi && s.bound, "1"); }},
    // libfabric
    {"FI_PROVIDER", advice, [](const Subject& s) { return only_if(avoids_psm2(s), "^psm2,opx"); }},
    {"FI_PSM2_UUID", advice, key_as_uuid},
    {"FI_OPX_UUID", advice, [](const Subject& s) { return only_if(!s.key.empty(), s.key); }},
    {"FI_OPX_HFI_SELECT", firm, opx_unit, HfiLibrary::opx},
    {"FI_OPX_PORT", firm, opx_port, HfiLibrary::opx},
    {"FI_OPX_CONTEXT_SHARING", firm, opx_sharing, HfiLibrary::opx},
    {"FI_OPX_ENDPOINTS_PER_HFI_CONTEXT", firm, opx_sharers, HfiLibrary::opx},
    // UCX
    {"UCX_RC_MAX_NUM_EPS", advice, ucx_connections},
    // Open MPI
    {"OMPI_MCA_orte_precondition_transports", advice, key_for_open_mpi},
    {"OMPI_MCA_mtl", advice, [](const Subject& s) { return only_if(avoids_psm2(s), "^psm2,ofi"); }},
    {"OMPI_MCA_btl", firm, open_mpi_btls},
    {"OMPI_MCA_mpi_yield_when_idle", advice, yield_when_idle},
    // MVAPICH 2 and 3. Version 4 binds no rank, and takes its queue pairs through UCX.
    {"MV2_HYBRID_ENABLE_THRESHOLD", advice, mvapich_threshold},
    {"MV2_HYBRID_MAX_RC_CONN", advice, mvapich_connections},
    {"MV2_USE_ONLY_UD", advice,
     [](const Subject& s) { return only_if(s.qps && *s.qps <= 1, "1"); }},
    {"MV2_ENABLE_AFFINITY", advice, affinity_off},
    {"MVP_ENABLE_AFFINITY", advice, affinity_off},
    {"MV2_USE_BLOCKING", advice, yield_when_idle},
    // Intel MPI
    {"I_MPI_FABRICS", advice,
     [](const Subject& s) { return only_if(has_only_shared_memory(s), "shm"); }},
    {"I_MPI_WAIT_MODE", advice, yield_when_idle},
};

Exports exports_for(const Subject& subject, std::optional<HfiLibrary> opener = std::nullopt) {
    Exports exports;
    for (const auto& [name, strength, value_for, reader] : kVariables) {
        if (opener && reader != opener) continue;
        const auto own = lookup(subject.user, name);
        const Value value = value_for(subject);
        const auto* text = std::get_if<std::string>(&value);
        if (std::holds_alternative<Leave>(value) || (own && strength == advice) ||
            (text != nullptr ? own == *text : !own)) {
            continue;
        }
        if (text != nullptr) {
            exports.edits.set[name] = *text;
        } else {
            exports.edits.unset.emplace_back(name);
        }
        if (own) exports.notes.push_back(override_note(name, *own));
    }
    return exports;
}

std::optional<int> if_below_mesh(std::optional<int> qps, int world) {
    return qps <= world ? qps : std::nullopt;
}

Subject subject_for(const Grant& grant, size_t local_index, const Environment& user) {
    const RankGrant& rank = grant.ranks[local_index];
    const Seat& seat = grant.seats[local_index];
    const int endpoints = std::max(rank.endpoints, 1);
    return {.user = user,
            .psm2 = psm2_settings_in(user),
            .opx = opx_settings_in(user),
            .hfi = grant.node_has_hfi,
            .cap = seat.contexts,
            .ranks = seat.ranks,
            .endpoints = endpoints,
            .is_private = seat.ranks * endpoints <= seat.contexts,
            .several_hfis = seat.ranks < std::ssize(grant.ranks),
            .units = seat.units,
            .by_socket = seat.by_socket,
            .port = seat.port,
            .index = seat.index,
            .key = rank.job_key,
            .qps = rank.verbs_device.empty() ? std::nullopt : if_below_mesh(rank.qps, grant.world),
            .bound = grant.binds,
            .oversubscribed = rank.oversubscribed,
            .several_nodes = grant.several_nodes,
            .deferred = grant.deferred,
            .wants_none = seat.contexts == 0 && !grant.deferred,
            .fits_twice = grant.fits_twice};
}

}  // namespace

std::string override_note(std::string_view name, std::string_view value) {
    return fmt::format("your {}={} does not fit the job's contexts, so it is overridden", name,
                       printable(value.substr(0, 100)));
}

Exports rank_exports(const Grant& grant, size_t local_index, const Environment& user) {
    Exports exports = exports_for(subject_for(grant, local_index, user));
    exports.edits.set.merge(to_environment(grant.ranks[local_index]));
    return exports;
}

Exports launcher_exports(const LauncherCap& cap, std::optional<int> index,
                         const Environment& user) {
    Exports exports = exports_for({.user = user,
                                   .psm2 = psm2_settings_in(user),
                                   .opx = opx_settings_in(user),
                                   .hfi = cap.node_has_hfi,
                                   .cap = cap.each_hfi,
                                   .ranks = cap.ranks,
                                   .endpoints = cap.endpoints,
                                   .is_private = 1LL * cap.ranks * cap.endpoints <= cap.each_hfi,
                                   .units = cap.unit ? std::vector{*cap.unit} : std::vector<int>{},
                                   .index = index,
                                   .qps = if_below_mesh(cap.qps_each, cap.world),
                                   .largest_mesh = cap.largest_mesh,
                                   .oversubscribed = cap.oversubscribed,
                                   .several_nodes = cap.several_nodes,
                                   .wants_none = cap.wants_none,
                                   .fits_twice = cap.fits_twice});
    if (cap.node_has_hfi) exports.edits.set["BERTH_HFI_QUOTA"] = std::to_string(cap.quota);
    return exports;
}

Exports opening_exports(const Grant& grant, size_t seat, Environment user, HfiLibrary library) {
    // The MPI's own hints are no setting of the user's.
    user.erase("MPI_LOCALRANKID");
    user.erase("MPI_LOCALNRANKS");
    Exports exports = exports_for(subject_for(grant, seat, user), library);
    Edits& edits = exports.edits;
    if (library == HfiLibrary::psm2 && grant.seats[seat].contexts == 0)
        edits.set["PSM2_DEVICES"] = "self,shm";
    for (const Variable& variable : kVariables) {
        const std::string name = variable.name;
        if (variable.read_at_open != library || edits.set.contains(name) ||
            std::count(edits.unset.begin(), edits.unset.end(), name) > 0)
            continue;
        if (const auto own = lookup(user, name)) {
            edits.set[name] = *own;
        } else {
            edits.unset.push_back(name);
        }
    }
    return exports;
}

// With a cap of K, rank r of n joins group r % K, and counts n / K ranks in it.
void steer_to_group(Edits& opening, int group, int sharers, int contexts) {
    opening.set["PSM2_MAX_CONTEXTS_PER_JOB"] = std::to_string(contexts);
    opening.set["MPI_LOCALRANKID"] = std::to_string(group);
    opening.set["MPI_LOCALNRANKS"] = std::to_string(sharers * contexts);
    if (opening.set.erase("PSM2_RANKS_PER_CONTEXT") > 0)
        opening.unset.emplace_back("PSM2_RANKS_PER_CONTEXT");
}

Environment key_variables(const std::string& key) {
    const Environment none;
    return exports_for({.user = none, .key = key}).edits.set;
}

std::vector<std::string> library_variables() {
    std::vector<std::string> names;
    for (const Variable& variable : kVariables) names.emplace_back(variable.name);
    return names;
}

}  // namespace berth
