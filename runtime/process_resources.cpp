#include "runtime/process_resources.hpp"

#include <mutex>

#include "common/text.hpp"
#include "reservation/inventory/inventory.hpp"
#include "runtime/claim.hpp"

namespace berth::runtime {
namespace {

struct ProcessShare {
    Claim claim;
    std::optional<transport::Budget> budget;
};

std::mutex share_mutex;
std::weak_ptr<ProcessShare> the_share;

// With a grant, the verbs device is the grant's.
Devices survey_devices(const RuntimeSettings& settings, bool has_grant) {
    Devices found;
    for (const Device& device : read_devices().value_or(std::vector<Device>{})) {
        if (!device.active) continue;
        found.any_active = true;
        if (device.hfi && !device.renamed() && found.hfis++ == 0) found.first_hfi = device.unit;
        const bool wanted = settings.verbs_device.empty() ? !device.outclassed
                                                          : settings.verbs_device == device.name;
        if (wanted && !has_grant && !found.verbs)
            found.verbs = transport::query_verbs_device(device.name);
    }
    return found;
}

}  // namespace

FaultOr<Given> read_given(const Environment& environment) {
    const auto settings = settings_from(environment);
    if (!settings) return pass_on(settings);
    const auto grant = rank_grant_from(environment);
    if (!grant) return fault(Code::kInvalid, "the grant is damaged: {}", grant.error().message);
    return Given{*settings, *grant};
}

FaultOr<ProcessResources> take_holdings(const Given& given, const Identity& identity,
                                        const Environment& environment, const char* caller) {
    const std::lock_guard lock(share_mutex);
    std::shared_ptr<ProcessShare> share = the_share.lock();
    if (!share) the_share = share = std::make_shared<ProcessShare>();

    const RuntimeSettings& settings = given.settings;
    std::optional<RankGrant> grant = given.grant;
    const Environment claimed = share->claim.ask(caller);
    if (auto answered = rank_grant_from(claimed).value_or(std::nullopt)) {
        answered->rank = identity.rank;
        grant = std::move(answered);
    }
    const Devices devices = survey_devices(settings, grant.has_value());
    if (!grant && !devices.verbs && !settings.verbs_device.empty()) {
        return fault(Code::kUnavailable,
                     "BERTH_VERBS_DEVICE={} names no active device that can be opened",
                     printable(settings.verbs_device));
    }
    RankAllowance allowance = decide_allowance(grant, devices, identity, settings, environment);
    allowance.psm2.library = lookup(claimed, BERTH_CLAIM_HOOK).value_or(allowance.psm2.library);
    if (!share->budget) share->budget.emplace(limits_of(allowance));
    return ProcessResources{settings, identity, std::move(allowance), {share, &*share->budget}};
}

}  // namespace berth::runtime
