// The order among those that wait on a node. A waiter holds nothing, but whoever asks after it may
// take only what it will not need once all who asked before it have ended. So it cannot starve,
// and what it cannot use does not stand idle.
#pragma once

#include <functional>

#include "reservation/ledger/holdings.hpp"

namespace berth {

// The most that the waiters ahead of `queued_ms` leave, of what is not promised to a job.
// `capacity` is that of the devices without those promises.
Resources left_by_waiters(const Holdings& holdings, int64_t queued_ms, const Resources& capacity);

// The same within the promise of `job`, where only its own steps wait.
Resources left_by_waiters_of(const JobEntry& job, const Holdings& holdings, int64_t queued_ms);

struct Place {
    int64_t queued_ms = 0;
    // The ledger leaves it enough. It may still be held back by the driver, by its job's ceiling
    // or by those ahead of it.
    bool has_room = false;
};

using JobAndStep = std::pair<uint32_t, uint32_t>;

// A step with several launches that wait has the best of their places.
using Queue = std::map<JobAndStep, Place>;

// `capacity` is all that the devices have. A waiter that `has_seen_room` is about to take it.
Queue queue_in(const Holdings& holdings, const Resources& capacity,
               const std::function<bool(JobAndStep)>& has_seen_room = {});

}  // namespace berth
