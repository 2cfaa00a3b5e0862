// A user's own variables for libfabric's OPX provider, read as OPX reads them.
#pragma once

#include <optional>
#include <string_view>

#include "common/environment.hpp"

namespace berth {

struct OpxSettings {
    std::optional<bool> sharing;               // FI_OPX_CONTEXT_SHARING
    std::optional<int> endpoints_per_context;  // FI_OPX_ENDPOINTS_PER_HFI_CONTEXT, if OPX takes it.
    std::optional<int> unit;                   // FI_OPX_HFI_SELECT, if it is one HFI for all ranks.
    std::optional<int> port;                   // FI_OPX_PORT

    bool operator==(const OpxSettings&) const = default;
};

OpxSettings opx_settings_in(const Environment& environment);

// Whether the variables say that OPX will open the HFI, and not libpsm2.
bool expects_opx(const Environment& environment);

// OPX replaces any other FI_OPX_UUID with a constant that all users have in common.
bool is_opx_key(std::string_view text);

}  // namespace berth
