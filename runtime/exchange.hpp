// Trades this rank's card for the node's file: its shared memory, followed by the roster.
#pragma once

#include "common/fd.hpp"
#include "runtime/job.hpp"
#include "runtime/patience.hpp"
#include "runtime/roster.hpp"

namespace berth::runtime {

// Where the roster starts in that file.
size_t roster_offset(const Identity& identity);

// Collective. `id` is the endpoint's.
Outcome<Fd> exchange(Job& job, uint64_t id, Card card, Patience& patience);

// A PMIx fence across the job.
Outcome<> fence(Job& job, bool collect, Patience& patience);

}  // namespace berth::runtime
