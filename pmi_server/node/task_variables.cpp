#include "pmi_server/node/task_variables.hpp"

#include "common/text.hpp"
#include "pmi_server/exec/variables.hpp"

namespace berth::pmi {
namespace {

constexpr int kDefaultStallSeconds = 60;
constexpr double kMaxStallSeconds = 1e9;

// These yield to the user's own.
Environment task_defaults(const RankGrant& grant) {
    // MPICH 5 aborts when it is offered both PMI-1 and PMIx and is not told which to take.
    Environment defaults = {{"MPIR_CVAR_PMI_VERSION", "1"}};
    // Each rank would spend milliseconds loading X11 and libxml2. The GPU plugins stay.
    defaults["HWLOC_PLUGINS_BLACKLIST"] = "hwloc_gl,hwloc_xml_libxml";
    // On one node Open MPI would leave the HFI closed, and could then not spawn or connect.
    if (!grant.hfi_units.empty()) defaults["PSM2_DEVICES"] = "self,shm,hfi";
    return defaults;
}

}  // namespace

StepSettings read_settings(const Environment& environment, std::vector<std::string>& complaints) {
    StepSettings settings{.stall_milliseconds = int64_t{kDefaultStallSeconds} * 1000};
    const std::string stall(trim(lookup(environment, "BERTH_STALL_SECONDS").value_or("")));
    double seconds = -1;
    const char* end = std::from_chars(stall.data(), stall.data() + stall.size(), seconds).ptr;
    if (end == stall.data() + stall.size() && seconds >= 0 && seconds <= kMaxStallSeconds) {
        settings.stall_milliseconds = static_cast<int64_t>(seconds * 1000);
    } else if (!stall.empty()) {
        complaints.push_back(
            fmt::format("BERTH_STALL_SECONDS='{}' is not a number of seconds, so {} is used.",
                        printable(stall), kDefaultStallSeconds));
    }

    const std::string on_death =
        lower_case(trim(lookup(environment, "BERTH_ON_RANK_DEATH").value_or("")));
    settings.survive = on_death == "continue";
    if (!on_death.empty() && on_death != "continue" && on_death != "end") {
        complaints.push_back(fmt::format(
            "BERTH_ON_RANK_DEATH='{}' is neither 'end' nor 'continue', so 'end' is used.",
            printable(on_death)));
    }

    const std::string mapped(trim(lookup(environment, "BERTH_PMIX_MAP_RANKS").value_or("")));
    if (const int most = parse_number<int>(mapped).value_or(-1); most >= 0) {
        settings.most_mapped_ranks = most;
    } else if (!mapped.empty()) {
        complaints.push_back(
            fmt::format("BERTH_PMIX_MAP_RANKS='{}' is not a number of ranks, so {} is used.",
                        printable(mapped), settings.most_mapped_ranks));
    }
    return settings;
}

TaskVariables task_variables(const Environment& step, const Layout& layout, const RankGrant& grant,
                             const App* app) {
    TaskVariables variables;
    Environment& set = variables.set;
    for (const auto& [name, value] : task_defaults(grant)) {
        if (!step.contains(name)) set[name] = value;
    }
    if (app != nullptr) {
        for (const auto& [name, value] : app->environment) set[name] = value;
        set["PMI_SPAWNED"] = "1";
        set[kExecProgram] = app->program;
        set[kExecFolder] = app->folder;
        for (size_t i = 0; i < app->arguments.size(); ++i) {
            set[kExecArgument + std::to_string(i)] = app->arguments[i];
        }
        // An srun that the task starts is no child of this step's parent.
        variables.unset = {kSpawnedBy, "SLURM_BERTH_JOB_KEY"};
    }
    set["PMI_RANK"] = std::to_string(grant.rank);
    set["PMI_SIZE"] = std::to_string(layout.size());
    set["PMI_JOBID"] = layout.name;
    return variables;
}

}  // namespace berth::pmi
