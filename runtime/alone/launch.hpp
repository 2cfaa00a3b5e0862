// What a process can tell of its launch with no PMIx, from the variables of the nearest launcher.
#pragma once

#include "runtime/allowance.hpp"

namespace berth::runtime {

// As many as an endpoint can have peers. Variables that say more are not believed.
inline constexpr int kMaxLaunchRanks = 1 << 22;

struct LaunchIdentity {
    // Only the count of `local_ranks`, and this rank's place among them, are real.
    Identity identity;
    bool is_spawned = false;
    std::string spawn_name;  // Tells one spawned launch from another, where the launcher does.
};

// A launch of one process, if no launcher has left its variables.
LaunchIdentity read_launch(const Environment& environment);

}  // namespace berth::runtime
