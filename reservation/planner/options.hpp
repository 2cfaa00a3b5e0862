// The options of srun, sbatch and salloc: the user's word on a step.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "common/environment.hpp"
#include "common/result.hpp"

namespace berth {

// srun gives up on a launch after 600 s. With the vote around it, a task waits 500 s at most.
inline constexpr int kMaxWaitSeconds = 450;

enum class Switch { on, off, verbose };

struct Options {
    std::optional<int> quota;
    std::optional<int> contexts;
    std::optional<int> endpoints;
    std::optional<int> rails;
    std::optional<int> qps;
    std::optional<int> verbs_rails;
    std::optional<int> progress_cores;
    std::optional<int> wait;
    std::optional<bool> pmi;
    std::optional<bool> fabric;
    std::optional<Switch> berth;
    // From SLURM_BERTH_JOB_KEY: the step shares its key with another, so that they can connect.
    std::optional<std::string> job_key;

    bool sizes_contexts() const { return contexts || endpoints || rails; }
    bool asks_for_contexts() const { return sizes_contexts() || job_key; }
    bool sizes_qps() const { return qps || verbs_rails; }
};

struct OptionSpec {
    const char* name;  // Without the dashes.
    const char* argument;
    const char* usage;
    const char* twin;  // The variable that stands for it.
    bool argument_is_optional;
    Result<> (*set)(Options&, std::string_view value);
};

std::span<const OptionSpec> option_specs();

// Errors name the option and the value.
Result<> set_option(Options& options, std::string_view name, std::string_view value);

// Errors name the variable and the value. An empty variable counts as unset.
Result<Options> options_from_twins(const Environment& environment);

// The options in `given`, by name, over their twins in `environment`.
Result<Options> resolve_options(const Environment& given, const Environment& environment);

}  // namespace berth
