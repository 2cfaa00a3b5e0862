#include "runtime/allowance.hpp"

#include <algorithm>
#include <cstring>

#include "common/text.hpp"

namespace berth::runtime {
namespace {

// Debian's libpsm2 can crash with more on one context.
constexpr int kSafeSharers = 4;

int divide_up(int count, int parts) {
    return (count + parts - 1) / parts;
}

std::array<uint8_t, 16> job_key_of(const std::string& seed) {
    std::array<uint8_t, 16> key{};
    for (size_t i = 0; i < key.size(); ++i) {
        const auto byte = seed.size() == 2 * key.size()
                              ? parse_number<uint8_t>(seed.substr(2 * i, 2), 16)
                              : std::nullopt;
        key[i] =
            byte.value_or(static_cast<uint8_t>(fingerprint(seed + static_cast<char>(i)) >> 32));
    }
    return key;
}

// Ranks share contexts as far as is safe, so that most are left for others. A cap in the
// environment is a launcher's part of its job's quota, or the user's own word, and stands. The cap
// must be the same in all of a node's ranks, so it cannot depend on what is free at the moment.
void take_modest_contexts(RankAllowance& allowance, const Devices& devices,
                          const Identity& identity, const Environment& environment) {
    const auto local = static_cast<int>(identity.local_ranks.size());
    const auto place =
        std::find(identity.local_ranks.begin(), identity.local_ranks.end(), identity.rank) -
        identity.local_ranks.begin();
    const auto cap =
        parse_number<int>(lookup(environment, "PSM2_MAX_CONTEXTS_PER_JOB").value_or(""));
    const int contexts = std::max(1, cap.value_or(divide_up(local, kSafeSharers)));

    Environment& variables = allowance.psm2.variables;
    variables["MPI_LOCALRANKID"] = std::to_string(place);
    variables["MPI_LOCALNRANKS"] = std::to_string(local);
    if (!cap && !environment.contains("PSM2_RANKS_PER_CONTEXT")) {
        variables["PSM2_MAX_CONTEXTS_PER_JOB"] = std::to_string(contexts);
    }
    const bool pinned = !cap && devices.hfis > 1 && !environment.contains("HFI_UNIT");
    if (pinned) variables["HFI_UNIT"] = std::to_string(devices.first_hfi);
    const auto unit = parse_number<int>(lookup(environment, "HFI_UNIT").value_or(""));
    allowance.grant.hfi_units = {unit.value_or(devices.first_hfi)};
    allowance.grant.endpoints = 1;
    allowance.grant.sharers = divide_up(local, contexts);
}

}  // namespace

RankAllowance decide_allowance(const std::optional<RankGrant>& grant, const Devices& devices,
                               const Identity& identity, const RuntimeSettings& settings,
                               const Environment& environment) {
    RankAllowance allowance{grant.has_value(), grant.value_or(RankGrant{.rank = identity.rank})};
    allowance.has_fabric = devices.any_active || devices.hfis > 0 || devices.verbs ||
                           !allowance.grant.verbs_device.empty();
    const std::string& key = allowance.grant.job_key;
    allowance.psm2.job_key = job_key_of(key.empty() ? identity.job_name : key);
    if (grant) {
        if (grant->hfi_units.empty()) allowance.grant.endpoints = 0;
        allowance.grant.qps = std::min(grant->qps, settings.qps.value_or(grant->qps));
        return allowance;
    }

    const std::string psm2_devices =
        lower_case(lookup(environment, "PSM2_DEVICES").value_or("hfi"));
    if (devices.hfis > 0 && psm2_devices.find("hfi") != std::string::npos) {
        take_modest_contexts(allowance, devices, identity, environment);
    }
    if (devices.verbs) {
        // An eighth of the device for the node's ranks together.
        const int64_t share =
            devices.verbs->max_qps / 8 / static_cast<int64_t>(identity.local_ranks.size());
        allowance.grant.verbs_device = devices.verbs->name;
        allowance.grant.qps =
            settings.qps.value_or(static_cast<int>(std::clamp<int64_t>(share, 1, kModestQps)));
    }
    return allowance;
}

transport::Budget::Limits limits_of(const RankAllowance& allowance) {
    const RankGrant& grant = allowance.grant;
    return {grant.endpoints, grant.qps,
            grant.verbs_objects == 0 ? transport::Budget::kUnlimited : grant.verbs_objects};
}

std::string describe_unreserved(const RankAllowance& allowance) {
    const RankGrant& grant = allowance.grant;
    std::vector<std::string> parts;
    if (grant.endpoints > 0) {
        parts.push_back(
            fmt::format("1 PSM2 endpoint ({} on a context)", count_of(grant.sharers, "rank")));
    }
    if (grant.qps > 0)
        parts.push_back(
            fmt::format("{} on {}", count_of(grant.qps, "queue pair"), grant.verbs_device));
    if (parts.empty()) return "this step has no grant, and uses no fabric device";
    return "this step has no grant, so each rank takes at most " + join(parts, " and ") +
           ", unreserved";
}

Kinds allowed_transports(const RankAllowance& allowance, const RuntimeSettings& settings) {
    Kinds kinds =
        settings.transports.value_or(Kinds{Kind::kShm, Kind::kPsm2, Kind::kVerbs, Kind::kTcp});
    if (allowance.grant.endpoints == 0) kinds.remove(Kind::kPsm2);
    if (allowance.grant.qps == 0 || allowance.grant.verbs_device.empty())
        kinds.remove(Kind::kVerbs);
    return kinds;
}

Kinds choose_transports(const RankAllowance& allowance, const Identity& identity,
                        const RuntimeSettings& settings) {
    Kinds kinds = allowed_transports(allowance, settings);
    if (!settings.transports && allowance.has_fabric) kinds.remove(Kind::kTcp);
    if (identity.size == 1 || (identity.is_on_one_node() && kinds.has(Kind::kShm)))
        return {Kind::kShm};
    return kinds;
}

}  // namespace berth::runtime
