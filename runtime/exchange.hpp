// Trades this rank's card for the node's file: its shared memory, followed by the roster.
#pragma once

#include "common/fd.hpp"
#include "runtime/job.hpp"
#include "runtime/open_waiter.hpp"
#include "runtime/roster.hpp"

namespace berth::runtime {

// Where the roster starts in that file.
size_t roster_offset(const Identity& identity);

// Collective. `id` is the endpoint's.
FaultOr<Fd> exchange(Job& job, uint64_t id, Card card, OpenWaiter& waiter);

// A PMIx fence across the job.
FaultOr<> fence(Job& job, bool collect, OpenWaiter& waiter);

}  // namespace berth::runtime
