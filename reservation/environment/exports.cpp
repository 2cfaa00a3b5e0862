#include "reservation/environment/exports.hpp"

#include <algorithm>
#include <variant>

#include "common/text.hpp"
#include "reservation/environment/device_settings.hpp"
#include "reservation/environment/psm2_settings.hpp"

namespace berth {
namespace {

// What the table needs to know of a rank or a launcher.
struct Subject {
    const Environment& user;
    Psm2Settings psm2;
    bool hfi = false;  // The node has one.
    int cap = 0;       // Contexts on each HFI that it uses.
    int ranks = 0;     // That use those contexts.
    int endpoints = 1;
    bool is_private = false;  // There are contexts enough for every endpoint.
    bool several_hfis = false;
    std::vector<int> units;    // Empty: libpsm2 may choose.
    std::optional<int> index;  // Among those ranks. What only starts ranks has none.
    std::string key;
    std::optional<int> qps;  // Only when they are fewer than a queue pair for each peer takes.
    std::optional<int> largest_mesh;  // For a launcher, whose count of ranks is not known yet.
    bool bound = false;
    bool oversubscribed = false;
    bool several_nodes = false;
    bool deferred = false;  // It may claim contexts later, though it has no cap.
    bool wants_none = false;
    bool fits_twice = false;

    bool opens() const { return hfi && cap > 0; }
    bool shares() const { return opens() && !is_private; }
};

struct Leave {};
struct Remove {};
using Value = std::variant<Leave, Remove, std::string>;

Value only_if(bool condition, std::string value) {
    if (!condition) return Leave{};
    return value;
}

bool has_only_shared_memory(const Subject& s) {
    return s.hfi && !s.opens() && !s.several_nodes && !s.deferred;
}

// From 11.2.229, libpsm2 then reports no HFI, and libfabric's provider gives up.
bool stays_on_node(const Subject& s) {
    return has_only_shared_memory(s) && !insists_on_ofi_psm2(s.user);
}

// libpsm2 has no cap of 0, so ranks that must reach other nodes are steered to another transport.
bool avoids_psm2(const Subject& s) {
    return s.hfi && s.wants_none && s.several_nodes;
}

// Open MPI's OFI BTL opens an endpoint of its own in each rank.
bool keeps_ofi_btl(const Subject& s) {
    return (s.endpoints > 1 && s.is_private) || (s.fits_twice && allows_ofi_btl(s.user));
}

Value psm2_cap(const Subject& s) {
    if (!s.opens()) return only_if(s.hfi && !stays_on_node(s), "1");
    // The user's cap stands where it takes no more contexts than Berth's.
    const bool harmless =
        s.psm2.cap && (s.index ? s.is_private && *s.psm2.cap >= s.ranks : *s.psm2.cap <= s.cap);
    return only_if(!harmless, std::to_string(s.cap));
}

Value psm2_ranks_per_context(const Subject& s) {
    if (!s.opens() || !s.psm2.ranks_per_context) return Leave{};
    const int contexts = (s.ranks + *s.psm2.ranks_per_context - 1) / *s.psm2.ranks_per_context;
    if (s.index ? contexts == s.cap : contexts <= s.cap) return Leave{};
    return Remove{};
}

Value psm2_sharing(const Subject& s) {
    if (s.shares()) return only_if(s.psm2.without_sharing, "1");
    // Private contexts stay private even if the MPI replaces the hints with the whole node's.
    return only_if(s.opens() && s.index && s.several_hfis && !s.psm2.without_sharing, "0");
}

Value psm2_multi_ep(const Subject& s) {
    if (!s.opens() || (s.psm2.multi_ep && s.is_private)) return Leave{};
    if (s.endpoints > 1 && s.is_private) return "1";
    return only_if(!keeps_ofi_btl(s), "0");
}

Value psm2_devices(const Subject& s) {
    if (s.opens() && s.psm2.without_hfi && !s.key.empty())
        return Remove{};  // It asked for contexts.
    return only_if(stays_on_node(s) && !s.psm2.without_hfi, "self,shm");
}

Value psm2_unit(const Subject& s) {
    if (s.units.size() > 1) return Remove{};
    return s.units.empty() ? Value(Leave{}) : std::to_string(s.units[0]);
}

Value psm2_multirail(const Subject& s) {
    if (s.units.size() > 1) return "1";
    return only_if(s.units.size() == 1 && s.psm2.multirail, "0");
}

Value psm2_rail_map(const Subject& s) {
    std::vector<std::string> rails;
    rails.reserve(s.units.size());
    for (const int unit : s.units) rails.push_back(fmt::format("{}:1", unit));
    return only_if(rails.size() > 1, join(rails, ","));
}

Value key_as_uuid(const Subject& s) {
    if (s.key.size() != 32) return Leave{};
    return fmt::format("{}-{}-{}-{}-{}", s.key.substr(0, 8), s.key.substr(8, 4),
                       s.key.substr(12, 4), s.key.substr(16, 4), s.key.substr(20));
}

Value key_for_open_mpi(const Subject& s) {
    if (s.key.size() != 32) return Leave{};
    return s.key.substr(0, 16) + "-" + s.key.substr(16);
}

// Without contexts for both, the OFI BTL would take each rank's only endpoint. A list of
// components is all-or-nothing, so without one of the user's, the two BTLs that distributions
// also leave out stay out.
Value open_mpi_btls(const Subject& s) {
    if (s.opens() ? keeps_ofi_btl(s) : !avoids_psm2(s)) return Leave{};
    const std::string list = lookup(s.user, "OMPI_MCA_btl").value_or("");
    if (list.empty()) return "^ofi,openib,uct";
    std::vector<std::string> others;
    const auto names = split(list, "^, ");
    for (const std::string_view name : names) {
        if (name != "ofi") others.emplace_back(name);
    }
    const bool lists_ofi = others.size() < names.size();
    if (list.starts_with('^')) return only_if(!lists_ofi, list + ",ofi");
    // With only `self` beside it, that BTL is the transport that the user chose.
    return only_if(lists_ofi && others.size() > 1, join(others, ","));
}

Value hint_rank(const Subject& s) {
    return only_if(s.opens() && s.index, std::to_string(s.index.value_or(0)));
}
Value hint_count(const Subject& s) {
    return only_if(s.opens() && s.index, std::to_string(s.ranks));
}
Value opx_unit(const Subject& s) {
    return s.units.empty() ? Value(Leave{}) : std::to_string(s.units[0]);
}
Value opx_sharing(const Subject& s) {
    return only_if(s.shares(), "1");
}
Value opx_sharers(const Subject& s) {
    if (!s.shares()) return Leave{};
    return std::to_string(std::clamp((s.ranks + s.cap - 1) / s.cap, 2, kMaxSharers));
}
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
};

// NOLINTNEXTLINE(modernize-avoid-c-arrays): the compiler counts the rows.
constexpr Variable kVariables[] = {
    // libpsm2, and so every MPI above it
    {"PSM2_MAX_CONTEXTS_PER_JOB", firm, psm2_cap},
    {"PSM2_RANKS_PER_CONTEXT", firm, psm2_ranks_per_context},
    {"PSM2_SHAREDCONTEXTS", firm, psm2_sharing},
    {"PSM2_MULTI_EP", firm, psm2_multi_ep},
    {"PSM2_DEVICES", firm, psm2_devices},
    {"PSM2_MULTIRAIL", firm, psm2_multirail},
    {"PSM2_MULTIRAIL_MAP", firm, psm2_rail_map},
    {"HFI_UNIT", firm, psm2_unit},
    {"MPI_LOCALRANKID", firm, hint_rank},
    {"MPI_LOCALNRANKS", firm, hint_count},
    {"HFI_NO_CPUAFFINITY", advice, [](const Subject& s) { return only_if(s.hfi && s.bound, "1"); }},
    // libfabric
    {"FI_PROVIDER", advice, [](const Subject& s) { return only_if(avoids_psm2(s), "^psm2,opx"); }},
    {"FI_PSM2_UUID", advice, key_as_uuid},
    {"FI_OPX_UUID", advice, [](const Subject& s) { return only_if(!s.key.empty(), s.key); }},
    {"FI_OPX_HFI_SELECT", firm, opx_unit},
    {"FI_OPX_CONTEXT_SHARING", firm, opx_sharing},
    {"FI_OPX_ENDPOINTS_PER_HFI_CONTEXT", firm, opx_sharers},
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

// Those that libpsm2 reads in psm2_ep_open(), and not before.
constexpr std::array kReadAtOpen{"PSM2_MAX_CONTEXTS_PER_JOB",
                                 "PSM2_RANKS_PER_CONTEXT",
                                 "PSM2_SHAREDCONTEXTS",
                                 "PSM2_DEVICES",
                                 "PSM2_MULTIRAIL",
                                 "PSM2_MULTIRAIL_MAP",
                                 "HFI_UNIT",
                                 "MPI_LOCALRANKID",
                                 "MPI_LOCALNRANKS"};

Exports exports_for(const Subject& subject, bool at_open = false) {
    Exports exports;
    for (const auto& [name, strength, value_for] : kVariables) {
        if (at_open &&
            std::count(kReadAtOpen.begin(), kReadAtOpen.end(), std::string_view(name)) == 0)
            continue;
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
            .hfi = grant.node_has_hfi,
            .cap = seat.contexts,
            .ranks = seat.ranks,
            .endpoints = endpoints,
            .is_private = seat.ranks * endpoints <= seat.contexts,
            .several_hfis = seat.ranks < std::ssize(grant.ranks),
            .units = seat.units,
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

Exports opening_exports(const Grant& grant, size_t seat, Environment user) {
    // The MPI's own hints are no setting of the user's.
    user.erase("MPI_LOCALRANKID");
    user.erase("MPI_LOCALNRANKS");
    Exports exports = exports_for(subject_for(grant, seat, user), true);
    Edits& edits = exports.edits;
    if (grant.seats[seat].contexts == 0) edits.set["PSM2_DEVICES"] = "self,shm";
    for (const std::string name : kReadAtOpen) {
        if (edits.set.contains(name) ||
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
