// The user's settings for the PMI server, and the variables that a task needs beside PMIx's own.
#pragma once

#include "pmi_server/protocol/messages.hpp"
#include "pmi_server/service.hpp"

namespace berth::pmi {

// A value that makes no sense is replaced by its default, and explained in `complaints`.
StepSettings read_settings(const Environment& environment, std::vector<std::string>& complaints);

// Gives `child` those of the rank's defaults on which the two must agree. A step that was itself
// `spawned` has them in its environment.
void pass_on_defaults(const Environment& step, const Layout& layout, const RankGrant& grant,
                      SpawnContext& child, bool spawned);

// `app` is the rank's program if the step was spawned, and otherwise null.
TaskVariables task_variables(const Environment& step, const Layout& layout, const RankGrant& grant,
                             const App* app);

}  // namespace berth::pmi
