#include "runtime/alone/launch.hpp"

#include <numeric>

#include "common/slurm_counts.hpp"
#include "common/text.hpp"
#include "transport/shm/segment.hpp"

namespace berth::runtime {
namespace {

struct LauncherVariables {
    const char* rank;
    const char* size;
    const char* local_rank;
    const char* local_size;
};

// An mpirun's ranks also have the Slurm variables of its daemons.
constexpr std::array<LauncherVariables, 3> kLaunchers{{
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""},
}};

std::optional<int> number_in(const Environment& environment, const char* name) {
    const auto number = parse_number<int>(lookup(environment, name).value_or(""));
    return number >= 0 ? number : std::nullopt;
}

std::optional<int> tasks_on_this_node(const Environment& environment) {
    const auto runs =
        parse_count_runs(lookup(environment, "SLURM_STEP_TASKS_PER_NODE").value_or(""));
    auto node = number_in(environment, "SLURM_NODEID");
    if (!runs || !node) return std::nullopt;
    for (const CountRun& run : *runs) {
        if (*node < run.nodes) return run.count;
        *node -= run.nodes;
    }
    return std::nullopt;
}

}  // namespace

LaunchIdentity read_launch(const Environment& environment) {
    LaunchIdentity launch;
    launch.is_spawned =
        environment.contains("OMPI_PARENT_PORT") || number_in(environment, "PMI_SPAWNED") > 0;
    if (launch.is_spawned) launch.spawn_name = lookup(environment, "PMIX_NAMESPACE").value_or("");
    for (const LauncherVariables& names : kLaunchers) {
        const auto rank = number_in(environment, names.rank);
        const auto size = number_in(environment, names.size);
        if (!rank || !size || *rank >= *size || *size > kMaxLaunchRanks) continue;
        auto place = number_in(environment, names.local_rank);
        auto count = number_in(environment, names.local_size);
        if (!place || !count) {
            place = number_in(environment, "SLURM_LOCALID");
            count = tasks_on_this_node(environment);
        }
        if (!place || !count || *place >= *count || *count > *size ||
            static_cast<size_t>(*count) > transport::shm::kMaxLocalRanks) {
            place = 0;
            count = 1;
        }
        launch.identity.rank = *rank;
        launch.identity.size = *size;
        launch.identity.local_ranks.resize(static_cast<size_t>(*count));
        std::iota(launch.identity.local_ranks.begin(), launch.identity.local_ranks.end(),
                  *rank - *place);
        break;
    }
    return launch;
}

}  // namespace berth::runtime
