#include "spank/settings.hpp"

namespace berth::spank {
namespace {

PluginSettings loaded_settings;

bool take_option(const char* name, const char* value) {
    loaded_settings.options[name] = value;
    // On a node, the keeper judges the value and can refuse the step in good order.
    if (slurm::context() == slurm::Context::stepd) return true;
    Options trial;
    const auto taken = set_option(trial, name, value);
    if (!taken) slurm::log_error(taken.error().message);
    return taken.has_value();
}

}  // namespace

const PluginSettings& settings() {
    return loaded_settings;
}

void load_settings(const slurm::Handle& slurm, const std::vector<std::string>& words) {
    loaded_settings = {words, SitePolicy(words)};
    const slurm::Context context = slurm::context();
    // slurmstepd's errors would reach the user from every node, so the keeper logs them instead.
    if (context != slurm::Context::stepd) {
        for (const std::string& error : loaded_settings.policy.errors()) slurm::log_error(error);
    }
    if (context != slurm::Context::slurmd) slurm.register_options(take_option);
}

Result<Options> given_options() {
    return resolve_options(loaded_settings.options, read_environment());
}

}  // namespace berth::spank
