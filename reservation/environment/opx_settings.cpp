#include "reservation/environment/opx_settings.hpp"

#include "common/text.hpp"
#include "reservation/environment/device_settings.hpp"
#include "reservation/environment/psm2_settings.hpp"
#include "reservation/planner/policy.hpp"

namespace berth {

OpxSettings opx_settings_in(const Environment& environment) {
    const auto text = [&](const char* name) { return lookup(environment, name).value_or(""); };
    const auto within = [](std::string_view digits, int least, int most) {
        const auto number = parse_number<int>(digits);
        return number >= least && number <= most ? number : std::nullopt;
    };
    constexpr std::string_view kFixed = "fixed:";
    const std::string unit = text("FI_OPX_HFI_SELECT");
    OpxSettings settings{
        .endpoints_per_context = within(text("FI_OPX_ENDPOINTS_PER_HFI_CONTEXT"), 2, kMaxSharers),
        .unit = within(unit.substr(unit.starts_with(kFixed) ? kFixed.size() : 0), 0, INT32_MAX),
        .port = within(text("FI_OPX_PORT"), 1, 2)};
    const std::string sharing = lower_case(text("FI_OPX_CONTEXT_SHARING"));
    for (const char* word : {"1", "true", "yes", "on"}) {
        if (sharing == word) settings.sharing = true;
    }
    for (const char* word : {"0", "false", "no", "off"}) {
        if (sharing == word) settings.sharing = false;
    }
    return settings;
}

bool expects_opx(const Environment& environment) {
    if (names_psm2(environment)) return false;
    const bool has_settings = opx_settings_in(environment) != OpxSettings{};
    const bool has_psm2s = psm2_settings_in(environment) != Psm2Settings{};
    return names_opx(environment) ? has_settings || !has_psm2s : has_settings && !has_psm2s;
}

bool is_opx_key(std::string_view text) {
    return !text.empty() && text.size() <= 32 &&
           text.find_first_not_of("0123456789abcdefABCDEF") == text.npos;
}

}  // namespace berth
