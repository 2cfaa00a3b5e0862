// Work that may never return, or may crash, done in child processes. Reading a process waits for
// its memory and its files, which a stalled file system can hold for ever.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "common/result.hpp"

namespace berth::stacks {

struct Children {
    std::chrono::milliseconds timeout;  // Of each.
    std::function<void()> heartbeat;    // Called about once a second while any is at work.

    // What work(0) to work(count - 1) return. One that takes too long is killed, and its error has
    // the code ETIMEDOUT. None outlives the caller, who must have only one thread.
    std::vector<Result<std::string>> run(size_t count,
                                         const std::function<std::string(size_t)>& work) const;
};

}  // namespace berth::stacks
