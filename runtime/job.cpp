#include "runtime/job.hpp"

namespace berth::runtime {

FaultOr<Job> join_job(const Environment& environment) {
    const auto given = read_given(environment);
    if (!given) return pass_on(given);
    auto launcher = Launcher::connect(environment);
    if (!launcher) return pass_on(launcher);
    auto holdings = take_holdings(*given, (*launcher)->identity(), environment);
    if (!holdings) return pass_on(holdings);

    Job job{std::move(*holdings), std::move(*launcher)};
    job.grant_path = lookup(environment, "BERTH_GRANT").value_or("");
    for (const auto& [name, value] : environment) {
        if (name.starts_with("PMIX_SERVER_URI")) job.server = value;
    }
    return job;
}

}  // namespace berth::runtime
