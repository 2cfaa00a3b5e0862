// How those that wait on a node learn that it may be their turn. Each has a named pipe:
//
//     FOLDER/waiters/JOB.STEP.NUMBER
//
// Whoever frees something wakes the first waiter for which there may be room. That one looks, and
// wakes the next. So they look one at a time, and not at all once the node is full again.
#pragma once

#include <string>

#include "common/fd.hpp"
#include "common/result.hpp"
#include "reservation/planner/queue.hpp"

namespace berth {

struct WakePipe {
    Fd fd;  // Readable once its waiter has been woken. It never blocks.
    std::string path;
};

Result<WakePipe> make_wake_pipe(const std::string& folder, uint32_t job, uint32_t step);

// Wakes the first for which `capacity` has room, after the one with the pipe `after`, if that is
// not empty. The pipes of keepers that have gone are removed on the way.
void wake_next(const std::string& folder, const Holdings& holdings, const Resources& capacity,
               const std::string& after = "");

}  // namespace berth
