// What no step waits for: clearing up after jobs whose end the node did not see, and after keepers
// that were killed. A keeper does it when its step has ended, if none has for a minute.
#pragma once

#include "spank/keeper/node_storage.hpp"
#include "spank/keeper/step_cgroup.hpp"

namespace berth::keeper {

void tidy_if_due(const Step& step, IoThread& state, NodeStorage& storage, const StepCgroup& cgroup);

}  // namespace berth::keeper
