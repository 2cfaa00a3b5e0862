#include "runtime/job.hpp"

#include "common/text.hpp"
#include "reservation/inventory/inventory.hpp"

namespace berth::runtime {
namespace {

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

FaultOr<Job> join_job(const Environment& environment) {
    const auto settings = settings_from(environment);
    if (!settings) return pass_on(settings);
    auto grant = rank_grant_from(environment);
    if (!grant) return fault(Code::kInvalid, "the grant is damaged: {}", grant.error().message);
    auto launcher = Launcher::connect(environment);
    if (!launcher) return pass_on(launcher);

    auto claim = std::make_unique<Claim>();
    const Environment claimed = claim->ask();
    if (auto answered = rank_grant_from(claimed).value_or(std::nullopt)) {
        answered->rank = (*launcher)->identity().rank;
        grant = std::move(answered);
    }
    const Devices devices = survey_devices(*settings, grant->has_value());
    if (!*grant && !devices.verbs && !settings->verbs_device.empty()) {
        return fault(Code::kUnavailable,
                     "BERTH_VERBS_DEVICE={} names no active device that can be opened",
                     printable(settings->verbs_device));
    }
    Job job{*settings, std::move(*launcher)};
    job.allowance = decide_allowance(*grant, devices, job.identity(), job.settings, environment);
    job.allowance.psm2.library =
        lookup(claimed, BERTH_CLAIM_HOOK).value_or(job.allowance.psm2.library);
    job.claim = std::move(claim);
    job.budget = std::make_shared<transport::Budget>(limits_of(job.allowance));
    job.grant_path = lookup(environment, "BERTH_GRANT").value_or("");
    for (const auto& [name, value] : environment) {
        if (name.starts_with("PMIX_SERVER_URI")) job.server = value;
    }
    return job;
}

}  // namespace berth::runtime
