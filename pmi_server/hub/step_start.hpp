// Builds a step's Start from its members' Hellos. No I/O.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// `hellos` is in member order. Each component of a heterogeneous step is one application.
Result<Start> make_start(const std::vector<Hello>& hellos);

// Makes `start` that of a spawned step.
Result<> inherit(Start& start, SpawnContext spawn_context);

}  // namespace berth::pmi
