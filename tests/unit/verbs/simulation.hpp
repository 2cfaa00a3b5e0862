// Runs the real engine and inbox of a few ranks over a simulated network. The seed chooses the
// ranks, their budgets, the messages, the weather and the order of every step.
#pragma once

#include "tests/unit/verbs/simulated_network.hpp"

namespace berth::transport::verbs::simulation {

// What went wrong, or nothing if every message between live ranks arrived once, whole and in order,
// and everything then came to rest. Adds what happened to `tally`.
std::string run_schedule(uint64_t seed, Tally& tally);

}  // namespace berth::transport::verbs::simulation
