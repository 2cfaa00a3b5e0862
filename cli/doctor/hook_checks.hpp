// Whether programs can claim: that takes Berth's claim hook, and the real libpsm2 behind it.
#pragma once

#include <string>

#include "cli/doctor/finding.hpp"
#include "common/environment.hpp"

namespace berth::cli {

// `helpers` is berth-keeper's folder.
Findings check_hook(const std::string& helpers, bool has_hfi);

// Looks where a program with no RPATH of its own would. It loads nothing.
Findings check_real_psm2(const Environment& environment);

}  // namespace berth::cli
