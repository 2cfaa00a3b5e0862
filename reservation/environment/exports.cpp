#include "reservation/environment/exports.hpp"

#include <algorithm>
#include <variant>

#include "common/text.hpp"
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
    std::optional<int> index;  // Among those ranks. A launcher has none.
    std::string key;
    std::optional<int> qps;  // Only when they are fewer than a queue pair for each peer takes.
    bool bound = false;
    bool oversubscribed = false;
    bool starts_remote_ranks = false;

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

Value psm2_cap(const Subject& s) {
    if (!s.opens()) return Leave{};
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
    return s.endpoints > 1 && s.is_private ? "1" : "0";
}

Value psm2_devices(const Subject& s) {
    if (s.opens() && s.index && s.psm2.without_hfi) return Remove{};
    return only_if(s.hfi && !s.opens() && !s.psm2.without_hfi, "self,shm");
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

// Open MPI's OFI BTL would take each rank's only endpoint before the PSM2 MTL can. A list of
// components is all-or-nothing, so without one of the user's, the two BTLs that distributions
// also leave out stay out.
Value open_mpi_btls(const Subject& s) {
    if (!s.opens() || (s.endpoints > 1 && s.is_private)) return Leave{};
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

// Hydra would hand the first node's cap to the ranks of every node. Its proxies get the same
// environment from srun, with their own node's cap.
Value hydra_forwarding(const Subject& s) {
    const auto unset_or = [&](const char* name, const char* value) {
        return lower_case(lookup(s.user, name).value_or(value)) == value;
    };
    return only_if(s.hfi && s.starts_remote_ranks && unset_or("HYDRA_LAUNCHER", "slurm") &&
                       unset_or("HYDRA_BOOTSTRAP", "slurm"),
                   "none");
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
Value connection_limit(const Subject& s) {
    return only_if(s.qps.has_value(), std::to_string(std::max(1, s.qps.value_or(0) - 1)));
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
    {"FI_PSM2_UUID", advice, key_as_uuid},
    {"FI_OPX_UUID", advice, key_as_uuid},
    {"FI_OPX_HFI_SELECT", firm, opx_unit},
    {"FI_OPX_CONTEXT_SHARING", firm, opx_sharing},
    {"FI_OPX_ENDPOINTS_PER_HFI_CONTEXT", firm, opx_sharers},
    // UCX
    {"UCX_RC_MAX_NUM_EPS", advice, connection_limit},
    // Open MPI
    {"OMPI_MCA_orte_precondition_transports", advice, key_for_open_mpi},
    {"OMPI_MCA_btl", firm, open_mpi_btls},
    {"OMPI_MCA_mpi_yield_when_idle", advice, yield_when_idle},
    // MVAPICH
    {"MV2_HYBRID_ENABLE_THRESHOLD", advice,
     [](const Subject& s) { return only_if(s.qps.has_value(), "1"); }},
    {"MV2_HYBRID_MAX_RC_CONN", advice, connection_limit},
    {"MV2_USE_ONLY_UD", advice,
     [](const Subject& s) { return only_if(s.qps && *s.qps <= 1, "1"); }},
    {"MV2_ENABLE_AFFINITY", advice, affinity_off},
    {"MVP_ENABLE_AFFINITY", advice, affinity_off},
    {"MV2_USE_BLOCKING", advice, yield_when_idle},
    // MPICH and Intel MPI
    {"HYDRA_ENV", advice, hydra_forwarding},

    {"I_MPI_WAIT_MODE", advice, yield_when_idle},
};

Exports exports_for(const Subject& subject) {
    Exports exports;
    for (const auto& [name, strength, value_for] : kVariables) {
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
        if (own) {
            exports.notes.push_back(
                fmt::format("your {}={} does not fit the job's {}, so it is overridden", name,
                            printable(own->substr(0, 100)), subject.index ? "grant" : "quota"));
        }
    }
    return exports;
}

std::optional<int> if_below_mesh(std::optional<int> qps, int world) {
    return qps <= world ? qps : std::nullopt;
}

}  // namespace

Exports rank_exports(const Grant& grant, size_t local_index, const Environment& user) {
    const RankGrant& rank = grant.ranks[local_index];
    const Seat& seat = grant.seats[local_index];
    Exports exports = exports_for(
        {.user = user,
         .psm2 = psm2_settings_in(user),
         .hfi = grant.node_has_hfi,
         .cap = seat.contexts,
         .ranks = seat.ranks,
         .endpoints = rank.endpoints,
         .is_private = seat.ranks * rank.endpoints <= seat.contexts,
         .several_hfis = seat.ranks < std::ssize(grant.ranks),
         .units = rank.hfi_units,
         .index = seat.index,
         .key = rank.job_key,
         .qps = rank.verbs_device.empty() ? std::nullopt : if_below_mesh(rank.qps, grant.world),
         .bound = grant.binds,
         .oversubscribed = rank.oversubscribed});
    exports.edits.set.merge(to_environment(rank));
    return exports;
}

Exports launcher_exports(const LauncherCap& cap, const Environment& user) {
    Exports exports = exports_for({.user = user,
                                   .psm2 = psm2_settings_in(user),
                                   .hfi = cap.node_has_hfi,
                                   .cap = cap.each_hfi,
                                   .ranks = cap.ranks,
                                   .endpoints = cap.endpoints,
                                   .is_private = 1LL * cap.ranks * cap.endpoints <= cap.each_hfi,
                                   .units = cap.unit ? std::vector{*cap.unit} : std::vector<int>{},
                                   .qps = if_below_mesh(cap.qps_each, cap.world),
                                   .oversubscribed = cap.oversubscribed,
                                   .starts_remote_ranks = cap.several_nodes});
    if (cap.node_has_hfi) exports.edits.set["BERTH_HFI_QUOTA"] = std::to_string(cap.quota);
    return exports;
}

std::vector<std::string> library_variables() {
    std::vector<std::string> names;
    for (const Variable& variable : kVariables) names.emplace_back(variable.name);
    return names;
}

}  // namespace berth
