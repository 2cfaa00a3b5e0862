// A user's own PSM2 variables, read as libpsm2 reads them.
#pragma once

#include <optional>

#include "common/environment.hpp"

namespace berth {

struct Psm2Settings {
    bool without_hfi = false;              // PSM2_DEVICES
    bool without_sharing = false;          // PSM2_SHAREDCONTEXTS
    bool multi_ep = false;                 // PSM2_MULTI_EP
    bool multirail = false;                // PSM2_MULTIRAIL
    bool by_socket = false;                // PSM2_MULTIRAIL=2, with no map to overrule it
    std::optional<int> unit;               // HFI_UNIT
    std::optional<int> cap;                // PSM2_MAX_CONTEXTS_PER_JOB
    std::optional<int> ranks_per_context;  // PSM2_RANKS_PER_CONTEXT

    bool operator==(const Psm2Settings&) const = default;
};

Psm2Settings psm2_settings_in(const Environment& environment);

}  // namespace berth
