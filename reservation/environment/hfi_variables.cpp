#include "reservation/environment/hfi_variables.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/device_settings.hpp"
#include "reservation/planner/policy.hpp"

namespace berth::variables {
namespace {

// From 11.2.229, libpsm2 then reports no HFI, and libfabric's provider gives up.
bool stays_on_node(const Subject& s) {
    return has_only_shared_memory(s) && !insists_on_ofi_psm2(s.user);
}

// Open MPI's OFI BTL opens an endpoint of its own in each rank, but not on Berth's provider.
bool keeps_ofi_btl(const Subject& s) {
    if (names_berth_provider(s.user)) return false;
    return (s.endpoints > 1 && s.is_private) || (s.fits_twice && allows_ofi_btl(s.user));
}

}  // namespace

bool has_only_shared_memory(const Subject& s) {
    return s.hfi && !s.opens() && !s.several_nodes && !s.deferred;
}

// libpsm2 has no cap of 0, so ranks that must reach other nodes are steered to another transport.
bool avoids_psm2(const Subject& s) {
    return s.hfi && s.wants_none && s.several_nodes;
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
    if (s.by_socket) return Leave{};
    if (s.units.size() > 1) return "1";
    return only_if(s.units.size() == 1 && s.psm2.multirail, "0");
}

// It overrules the rails that libpsm2 would choose by the CPU that the rank happens to be on.
Value psm2_rail_map(const Subject& s) {
    std::vector<std::string> rails;
    rails.reserve(s.units.size());
    for (const int unit : s.units) rails.push_back(fmt::format("{}:1", unit));
    return only_if(rails.size() > 1 || s.by_socket, join(rails, ","));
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
    if (names_berth_provider(s.user)) return Leave{};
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

// OPX has no rails.
Value opx_unit(const Subject& s) {
    if (s.units.empty() ||
        (s.opx.unit && std::count(s.units.begin(), s.units.end(), *s.opx.unit) > 0))
        return Leave{};
    return std::to_string(s.units[0]);
}

Value opx_port(const Subject& s) {
    return only_if(s.port != 0 && s.opx.port != s.port, std::to_string(s.port));
}

Value opx_sharing(const Subject& s) {
    return only_if(s.shares() && s.opx.sharing != true, "1");
}

// OPX has no cap. It fills each context before it opens the next, so this number is the cap.
Value opx_sharers(const Subject& s) {
    if (!s.shares()) return Leave{};
    const int least = std::clamp((s.ranks + s.cap - 1) / s.cap, 2, kMaxSharers);
    return only_if(s.opx.endpoints_per_context < least, std::to_string(least));
}

}  // namespace berth::variables
