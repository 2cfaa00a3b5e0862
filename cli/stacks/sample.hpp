// A thread's registers and the top of its stack, as they were at one instant. For x86-64.
//
// Unwinding opens the program's files, which can take any time, so it works on such a copy while
// the thread runs on.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/result.hpp"

namespace berth::stacks {

// DWARF's numbers.
inline constexpr int kStackPointer = 7;
inline constexpr int kProgramCounter = 16;

struct Sample {
    pid_t tid = 0;
    std::map<int, uint64_t> registers;  // Those that are known.
    long system_call = -1;              // The one that it is in.
    std::string stack;                  // From the stack pointer up.

    // From the copy or else, for the outer frames of a large stack, from the process as it is now.
    std::optional<uint64_t> word_at(uint64_t address) const;
};

// Leaves the thread alone, and so works only while it is blocked. Some registers stay unknown.
Result<Sample> sample_blocked(pid_t tid);

// Stops the thread while it copies, and no other. This sends no signal, so should the caller die,
// the kernel lets the thread go on. Fails with ETIMEDOUT if it does not stop in time.
Result<Sample> sample_by_stopping(pid_t tid, std::chrono::milliseconds timeout);

}  // namespace berth::stacks
