#include "reservation/environment/psm2_settings.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/planner/policy.hpp"

namespace berth {

Psm2Settings psm2_settings_in(const Environment& environment) {
    const auto text = [&](const char* name) {
        return lower_case(trim(lookup(environment, name).value_or("")));
    };
    const auto is_on = [&](const char* name) {
        const std::string value = text(name);
        return value.starts_with('y') || value.starts_with('t') || value == "on" ||
               parse_number<int>(value).value_or(0) != 0;
    };
    const std::string devices = text("PSM2_DEVICES");
    Psm2Settings settings{
        .without_hfi = !devices.empty() && devices.find("hfi") == std::string::npos &&
                       devices.find("ips") == std::string::npos,
        .without_sharing = !text("PSM2_SHAREDCONTEXTS").empty() && !is_on("PSM2_SHAREDCONTEXTS"),
        .multi_ep = is_on("PSM2_MULTI_EP"),
        .multirail = is_on("PSM2_MULTIRAIL"),
        .by_socket = parse_number<int>(text("PSM2_MULTIRAIL")) == 2 &&
                     !environment.contains("PSM2_MULTIRAIL_MAP")};
    if (const auto unit = parse_number<int>(text("HFI_UNIT")); unit >= 0) settings.unit = unit;
    if (const auto cap = parse_number<int>(text("PSM2_MAX_CONTEXTS_PER_JOB"))) {
        settings.cap = std::max(*cap, 1);
    }
    if (const auto ratio = parse_number<int>(text("PSM2_RANKS_PER_CONTEXT"))) {
        settings.ranks_per_context = std::clamp(*ratio, 1, kMaxSharers);
    }
    return settings;
}

}  // namespace berth
