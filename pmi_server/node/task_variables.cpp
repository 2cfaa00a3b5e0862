#include "pmi_server/node/task_variables.hpp"

#include <array>

#include "common/hostlist.hpp"
#include "common/text.hpp"
#include "pmi_server/exec/variables.hpp"
#include "pmi_server/wire/pmix_framer.hpp"

namespace berth::pmi {
namespace {

constexpr const char* kOb1Priority = "OMPI_MCA_pml_ob1_priority";
constexpr int kDefaultStallSeconds = 60;
constexpr double kMaxStallSeconds = 1e9;

struct CountSetting {
    const char* name;
    int StepSettings::*field;
    int least, most;
    const char* unit;
};

constexpr std::array<CountSetting, 4> kCountSettings{{
    {"BERTH_PMIX_MAP_RANKS", &StepSettings::most_mapped_ranks, 0, INT_MAX, "ranks"},
    {"BERTH_PMIX_GRANT_RANKS", &StepSettings::most_granted_ranks, 0, INT_MAX, "ranks"},
    {"BERTH_PMIX_TABLE_RANKS", &StepSettings::fewest_table_ranks, 0, INT_MAX, "ranks"},
    {"BERTH_SILENCE_SECONDS", &StepSettings::silence_seconds, 1, kMaxSilenceLimit.count(),
     "seconds"},
}};

struct SwitchSetting {
    const char* name;
    bool StepSettings::*field;
    std::string_view off, on;
};

constexpr std::array<SwitchSetting, 2> kSwitchSettings{{
    {"BERTH_ON_RANK_DEATH", &StepSettings::survive, "end", "continue"},
    {"BERTH_PMIX_TAP", &StepSettings::tap, "no", "yes"},
}};

bool job_has_one_node(const Environment& step) {
    const auto nodes = expand_hostlist(lookup(step, "SLURM_JOB_NODELIST").value_or(""), 1);
    return nodes && nodes->size() == 1 && !step.contains("SLURM_HET_SIZE");
}

// These yield to the user's own.
Environment task_defaults(const Environment& step, const Layout& layout, const RankGrant& grant,
                          bool spawned) {
    // MPICH 5 aborts when it is offered both PMI-1 and PMIx and is not told which to take.
    Environment defaults = {{"MPIR_CVAR_PMI_VERSION", "1"}};
    // An OpenPMIx 6 client would take no message above 32 MiB.
    defaults["PMIX_MCA_ptl_base_max_msg_size"] = std::to_string(PmixFramer::kMaxMessageBytes >> 20);
    // On one node Open MPI would leave the HFI closed, and could then not spawn or connect.
    if (!grant.hfi_units.empty()) defaults["PSM2_DEVICES"] = "self,shm,hfi";
    // Open MPI never disconnects from a PSM2 peer, so it hangs on a child that has the context, and
    // so the address, of an earlier one. Within one node its own shared memory serves as well.
    if (!grant.hfi_units.empty() && !spawned && layout.universe > layout.size() &&
        job_has_one_node(step) && !step.contains("OMPI_MCA_mtl")) {
        defaults[kOb1Priority] = "100";
    }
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

    for (const auto& [name, field, off, on] : kSwitchSettings) {
        const std::string word = lower_case(trim(lookup(environment, name).value_or("")));
        if (word == off || word == on) {
            settings.*field = word == on;
        } else if (!word.empty()) {
            complaints.push_back(fmt::format("{}='{}' is neither '{}' nor '{}', so '{}' is used.",
                                             name, printable(word), off, on,
                                             settings.*field ? on : off));
        }
    }

    for (const auto& [name, field, least, most, unit] : kCountSettings) {
        const std::string text(trim(lookup(environment, name).value_or("")));
        if (const int count = parse_number<int>(text).value_or(-1);
            count >= least && count <= most) {
            settings.*field = count;
        } else if (!text.empty()) {
            const std::string range =
                most == INT_MAX ? "" : fmt::format(" from {} to {}", least, most);
            complaints.push_back(fmt::format("{}='{}' is not a number of {}{}, so {} is used.",
                                             name, printable(text), unit, range, settings.*field));
        }
    }
    return settings;
}

void pass_on_defaults(const Environment& step, const Layout& layout, const RankGrant& grant,
                      SpawnContext& child, bool spawned) {
    const auto priority = lookup(task_defaults(step, layout, grant, spawned), kOb1Priority);
    if (!priority || step.contains(kOb1Priority)) return;
    for (App& app : child.apps) app.environment.emplace(kOb1Priority, *priority);
}

TaskVariables task_variables(const Environment& step, const Layout& layout, const RankGrant& grant,
                             const App* app) {
    TaskVariables variables;
    Environment& set = variables.set;
    for (const auto& [name, value] : task_defaults(step, layout, grant, app != nullptr)) {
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
