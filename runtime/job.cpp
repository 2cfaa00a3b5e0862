#include "runtime/job.hpp"

#include "common/file.hpp"

namespace berth::runtime {
namespace {

// libpsm2 looks at no more.
constexpr int kMaxHfiUnits = 10;

}  // namespace

Devices find_hfis(const std::string& folder) {
    Devices devices;
    for (int unit = kMaxHfiUnits - 1; unit >= 0; --unit) {
        const auto state = read_file(fmt::format("{}/hfi1_{}/ports/1/state", folder, unit), 4096);
        if (!state || state->find("ACTIVE") == std::string::npos) continue;
        ++devices.hfis;
        devices.first_hfi = unit;
    }
    return devices;
}

Outcome<Job> join_job(const Environment& environment) {
    const auto settings = settings_from(environment);
    if (!settings) return pass_on(settings);
    const auto grant = rank_grant_from(environment);
    if (!grant) return fault(Code::kInvalid, "the grant is damaged: {}", grant.error().message);
    auto launcher = Launcher::connect(environment);
    if (!launcher) return pass_on(launcher);

    Job job{*settings, std::move(*launcher)};
    Devices devices = find_hfis("/sys/class/infiniband");
    if (!*grant) devices.verbs = transport::find_verbs_device();
    job.allowance = decide_allowance(*grant, devices, job.identity(), job.settings, environment);
    job.budget = std::make_shared<transport::Budget>(limits_of(job.allowance));
    job.grant_path = lookup(environment, "BERTH_GRANT").value_or("");
    for (const auto& [name, value] : environment) {
        if (name.starts_with("PMIX_SERVER_URI")) job.server = value;
    }
    return job;
}

}  // namespace berth::runtime
