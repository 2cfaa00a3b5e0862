#include "reservation/planner/options.hpp"

#include <algorithm>
#include <array>

#include "reservation/planner/values.hpp"

namespace berth {
namespace {

template <std::optional<int> Options::*field, int least, int most>
Result<> set_option_count(Options& options, std::string_view value) {
    return read_count(options.*field, value, least, most);
}

template <std::optional<bool> Options::*field>
Result<> set_option_flag(Options& options, std::string_view value) {
    // Slurm hands on an option that has no value as "" or as "(null)".
    const bool bare = value.empty() || value == "(null)";
    return read_yes_no(options.*field, bare || value == "1" ? "yes" : value == "0" ? "no" : value);
}

Result<> set_switch(Options& options, std::string_view value) {
    return read_choice<Switch>(
        options.berth, value,
        {{"on", Switch::on}, {"off", Switch::off}, {"verbose", Switch::verbose}});
}

constexpr std::array<OptionSpec, 11> kOptionSpecs{{
    {"hfi-quota", "N", "The job's quota of HFI contexts on each node", "SLURM_BERTH_HFI_QUOTA",
     false, set_option_count<&Options::quota, 0, kMaxContexts>},
    {"hfi-contexts", "N", "The step's HFI contexts on each node; 0 takes none",
     "SLURM_BERTH_HFI_CONTEXTS", false, set_option_count<&Options::contexts, 0, kMaxContexts>},
    {"hfi-endpoints-per-task", "N", "Endpoints that each rank opens (default 1)",
     "SLURM_BERTH_HFI_ENDPOINTS_PER_TASK", false, set_option_count<&Options::endpoints, 1, 1024>},
    {"hfi-rails", "N", "HFIs that each rank uses (default 1)", "SLURM_BERTH_HFI_RAILS", false,
     set_option_count<&Options::rails, 1, 32>},
    {"verbs-qps", "N", "The step's verbs queue pairs on each node", "SLURM_BERTH_VERBS_QPS", false,
     set_option_count<&Options::qps, 0, kMaxQps>},
    {"verbs-rails", "N", "Verbs devices that each rank uses: those nearest to its GPU or its cores",
     "SLURM_BERTH_VERBS_RAILS", false, set_option_count<&Options::verbs_rails, 1, 32>},
    {"progress-cores", "N", "Cores on each node, next to the device, that no rank is bound to",
     "SLURM_BERTH_PROGRESS_CORES", false, set_option_count<&Options::progress_cores, 0, 8192>},
    {"berth-wait", "SECONDS", "Longest wait for capacity; 0 refuses at once", "SLURM_BERTH_WAIT",
     false, set_option_count<&Options::wait, 0, 1 << 30>},
    {"berth-pmi", "yes|no", "Use Berth's PMI server, in place of whatever --mpi names",
     "SLURM_BERTH_PMI", true, set_option_flag<&Options::pmi>},
    {"berth-fabric", "yes|no", "Run MPI over Berth's libfabric provider", "SLURM_BERTH_FABRIC",
     true, set_option_flag<&Options::fabric>},
    {"berth", "on|off|verbose", "Turn Berth off, or print each node's grant", "SLURM_BERTH", false,
     set_switch},
}};

}  // namespace

std::span<const OptionSpec> option_specs() {
    return kOptionSpecs;
}

Result<> set_option(Options& options, std::string_view name, std::string_view value) {
    for (const OptionSpec& spec : kOptionSpecs) {
        if (name != spec.name) continue;
        const auto set = spec.set(options, trim(value));
        if (!set) return fail("--{}={}: {}", name, printable(value), set.error().message);
        return {};
    }
    return fail("--{} is not an option of Berth", printable(name));
}

Result<Options> options_from_twins(const Environment& environment) {
    Options options;
    for (const OptionSpec& spec : kOptionSpecs) {
        // The twin that the option's full name suggests works too: SLURM_BERTH_BERTH_WAIT.
        std::string spelled_out = std::string("SLURM_BERTH_") + spec.name;
        for (char& c : spelled_out) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
        for (const std::string& name : {spelled_out, std::string(spec.twin)}) {
            const std::string value = lookup(environment, name).value_or("");
            if (trim(value).empty()) continue;
            const auto set = spec.set(options, trim(value));
            if (!set) return fail("{}={}: {}", name, printable(value), set.error().message);
        }
    }
    const std::string key = lookup(environment, "SLURM_BERTH_JOB_KEY").value_or("");
    if (!key.empty()) {
        options.job_key = lower_case(key);
        if (key.size() != 32 || options.job_key->find_first_not_of("0123456789abcdef") < 32) {
            return fail("SLURM_BERTH_JOB_KEY={}: expected 32 hexadecimal digits", printable(key));
        }
    }
    return options;
}

Result<Options> resolve_options(const Environment& given, const Environment& environment) {
    auto options = options_from_twins(environment);
    if (!options) return options;
    for (const auto& [name, value] : given) {
        if (const auto set = set_option(*options, name, value); !set) return pass_on(set);
    }
    return options;
}

}  // namespace berth
