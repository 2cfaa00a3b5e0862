// A rank's grant as berth.* keys. Every value is text, so that all three protocols give the same.
#pragma once

#include "reservation/environment/rank_grant.hpp"

namespace berth::pmi {

// Every key is there. One with nothing to say is empty.
Environment grant_keys_of(const RankGrant& grant, const std::string& locality,
                          const std::string& grant_path);

bool is_grant_key(std::string_view key);

// The kernel's name for an HFI.
inline std::string hfi_name(int unit) {
    return "hfi1_" + std::to_string(unit);
}

}  // namespace berth::pmi
