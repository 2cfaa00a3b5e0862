#include "runtime/settings.hpp"

#include <algorithm>
#include <cmath>

#include "common/stall_advice.hpp"
#include "common/text.hpp"

namespace berth::runtime {
namespace {

using transport::Idling;
using transport::kKindNames;

bool read_transports(const std::string& text, RuntimeSettings& settings) {
    settings.transports = Kinds::parse(text);
    return settings.transports.has_value();
}

bool read_idling(const std::string& text, RuntimeSettings& settings) {
    if (text == "spin") settings.idling = Idling::kSpin;
    if (text == "sleep") settings.idling = Idling::kSleep;
    return settings.idling || text == "auto";
}

bool read_stall(const std::string& text, RuntimeSettings& settings) {
    double seconds = -1;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), seconds).ptr;
    if (end != text.data() + text.size() || !std::isfinite(seconds) || seconds < 0) return false;
    settings.stall = std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::duration<double>(std::min<double>(seconds, INT32_MAX)));
    return true;
}

template <std::optional<int> RuntimeSettings::*Field>
bool read_count(const std::string& text, RuntimeSettings& settings) {
    settings.*Field = parse_number<int>(text);
    return (settings.*Field).value_or(0) > 0;
}

template <bool RuntimeSettings::*Field>
bool read_switch(const std::string& text, RuntimeSettings& settings) {
    settings.*Field = text == "yes" || text == "1";
    return settings.*Field || text == "no" || text == "0";
}

struct SettingVariable {
    const char* name;
    bool (*read)(const std::string& text, RuntimeSettings& settings);
    const char* expected;
};

constexpr std::array<SettingVariable, 7> kSettingVariables{{
    {"BERTH_TRANSPORTS", read_transports, "a list of shm, psm2, verbs and tcp"},
    {"BERTH_IDLE", read_idling, "auto, spin or sleep"},
    {"BERTH_STALL_SECONDS", read_stall, "a number of seconds"},
    {"BERTH_QPS", read_count<&RuntimeSettings::qps>, "a count above 0"},
    {"BERTH_ENDPOINT_QPS", read_count<&RuntimeSettings::endpoint_qps>, "a count above 0"},
    {"BERTH_SHM_SINGLE_COPY", read_switch<&RuntimeSettings::single_copy>, "yes or no"},
    {"BERTH_QUIET", read_switch<&RuntimeSettings::quiet>, "yes or no"},
}};

}  // namespace

std::optional<Kinds> Kinds::parse(std::string_view text) {
    Kinds kinds;
    for (const std::string_view name : split(text, ", \t")) {
        const auto* known = std::find(kKindNames.begin(), kKindNames.end(), name);
        if (known == kKindNames.end()) return std::nullopt;
        kinds.add(static_cast<Kind>(known - kKindNames.begin()));
    }
    return kinds.empty() ? std::nullopt : std::optional(kinds);
}

std::string Kinds::names() const {
    std::vector<std::string> names;
    for (size_t kind = 0; kind < kKindNames.size(); ++kind) {
        if (has(static_cast<Kind>(kind))) names.emplace_back(kKindNames[kind]);
    }
    return join(names, ",");
}

FaultOr<RuntimeSettings> settings_from(const Environment& environment) {
    RuntimeSettings settings;
    for (const auto& [name, read, expected] : kSettingVariables) {
        const std::string given = lookup(environment, name).value_or("");
        const std::string text = lower_case(trim(given));
        if (!text.empty() && !read(text, settings)) {
            return fault(Code::kInvalid, "{}={} is not {}", name, printable(given), expected);
        }
    }
    settings.tcp_interface = trim(lookup(environment, "BERTH_TCP_INTERFACE").value_or(""));
    settings.verbs_device = trim(lookup(environment, "BERTH_VERBS_DEVICE").value_or(""));
    if (const auto job = lookup(environment, "SLURM_JOB_ID")) {
        // The ranks that mpirun starts on the batch script's node are in no numbered step.
        const auto step = parse_number<int>(lookup(environment, "SLURM_STEP_ID").value_or(""));
        settings.stall_advice =
            stall_advice(printable(*job) + (step >= 0 ? fmt::format(".{}", *step) : ""));
    }
    return settings;
}

}  // namespace berth::runtime
