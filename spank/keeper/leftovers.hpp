// Files that a killed step leaves behind. They are removed as the user, never as root.
#pragma once

#include <string>

#include "spank/keeper/step_cgroup.hpp"

namespace berth::keeper {

// Neither libpsm2 nor OPX names its files in /dev/shm by step. So those of `user` go that no
// process has open or mapped, and a live step keeps its own.
void remove_hfi_leftovers(StepCgroup& cgroup, const Identity& user);

void remove_scratch(StepCgroup& cgroup, const Identity& user, const std::string& folder);

}  // namespace berth::keeper
