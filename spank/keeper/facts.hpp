// What a keeper has to find out before it can plan. Slow answers are kept in the state folder, so
// that few steps pay for them.
#pragma once

#include "common/io_thread.hpp"
#include "spank/keeper/step.hpp"

namespace berth::keeper {

// How long the state folder, or the ledger's lock, may keep a keeper waiting.
inline constexpr std::chrono::seconds kStateTimeout{3};

// What the controller says of a job can change when it is requeued, and is kept for this long.
inline constexpr std::chrono::minutes kJobFactsLifetime{10};

// `state` is the thread for all that touches the state folder.
Step study_step(spank::StepFacts facts, IoThread& state);

// Asks again for the node's schedulable cores, if the answer is old. No task should wait for this.
void refresh_cores(const Step& step, IoThread& state);

// Nothing if there is no such file.
std::optional<std::chrono::seconds> age_of(const std::string& path);

}  // namespace berth::keeper
