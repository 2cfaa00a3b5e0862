#include "reservation/environment/rank_grant.hpp"

#include <array>

#include "common/text.hpp"

namespace berth {
namespace {

template <class T>
struct Carried {
    const char* variable;
    T RankGrant::*field;
};

constexpr std::array<Carried<int>, 7> kCarriedCounts{{
    {"BERTH_RANK", &RankGrant::rank},
    {"BERTH_RANK_ENDPOINTS", &RankGrant::endpoints},
    {"BERTH_RANK_SHARERS", &RankGrant::sharers},
    {"BERTH_RANK_QPS", &RankGrant::qps},
    {"BERTH_RANK_VERBS_OBJECTS", &RankGrant::verbs_objects},
    {"BERTH_HFI_CONTEXTS", &RankGrant::step_contexts},
    {"BERTH_VERBS_QPS", &RankGrant::step_qps},
}};
constexpr std::array<Carried<std::vector<int>>, 3> kCarriedLists{{
    {"BERTH_RANK_CPUS", &RankGrant::cpus},
    {"BERTH_PROGRESS_CPUS", &RankGrant::progress_cpus},
    {"BERTH_RANK_HFI_UNITS", &RankGrant::hfi_units},
}};
constexpr std::array<Carried<std::string>, 2> kCarriedTexts{{
    {"BERTH_RANK_VERBS_DEVICE", &RankGrant::verbs_device},
    {"BERTH_JOB_KEY", &RankGrant::job_key},
}};
constexpr const char* kOversubscribedVariable = "BERTH_OVERSUBSCRIBED";
constexpr const char* kRailsVariable = "BERTH_RANK_VERBS_RAILS";

}  // namespace

std::vector<std::string> RankGrant::verbs_devices() const {
    return verbs_rails.empty() && !verbs_device.empty() ? std::vector{verbs_device} : verbs_rails;
}

Environment to_environment(const RankGrant& grant) {
    Environment variables{{kOversubscribedVariable, grant.oversubscribed ? "1" : "0"},
                          {kRailsVariable, join(grant.verbs_rails, ",")}};
    for (const auto& [name, field] : kCarriedCounts) variables[name] = std::to_string(grant.*field);
    for (const auto& [name, field] : kCarriedLists) variables[name] = format_ranges(grant.*field);
    for (const auto& [name, field] : kCarriedTexts) variables[name] = grant.*field;
    return variables;
}

Result<std::optional<RankGrant>> rank_grant_from(const Environment& environment) {
    if (!environment.contains("BERTH_RANK")) return std::nullopt;
    RankGrant grant;
    for (const auto& [name, field] : kCarriedCounts) {
        const std::string text = lookup(environment, name).value_or("0");
        const auto count = parse_number<int>(text);
        if (!count || *count < 0) return fail("{}={} is not a count", name, printable(text));
        grant.*field = *count;
    }
    for (const auto& [name, field] : kCarriedLists) {
        auto numbers = parse_ranges(lookup(environment, name).value_or(""));
        if (!numbers) return fail("{}: {}", name, numbers.error().message);
        grant.*field = std::move(*numbers);
    }
    for (const auto& [name, field] : kCarriedTexts) {
        grant.*field = lookup(environment, name).value_or("");
    }
    const std::string rails = lookup(environment, kRailsVariable).value_or("");
    for (const std::string_view rail : split(rails, ",")) grant.verbs_rails.emplace_back(rail);
    grant.oversubscribed = lookup(environment, kOversubscribedVariable) == "1";
    return grant;
}

}  // namespace berth
