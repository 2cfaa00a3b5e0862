// The user's settings for the PMI server, and the variables that a task needs beside PMIx's own.
#pragma once

#include "pmi_server/protocol/messages.hpp"
#include "pmi_server/service.hpp"

namespace berth::pmi {

// A value that makes no sense is replaced by its default, and explained in `complaints`.
StepSettings read_settings(const Environment& environment, std::vector<std::string>& complaints);

// `app` is the rank's program if the step was spawned, and otherwise null.
TaskVariables task_variables(const Environment& step, const Layout& layout, const RankGrant& grant,
                             const App* app);

}  // namespace berth::pmi
