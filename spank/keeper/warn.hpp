// What the keeper tells syslog. A syslog that is blocked holds it up once, for kLogTimeout.
#pragma once

#include <syslog.h>

#include <chrono>

#include "common/result.hpp"

namespace berth::keeper {

inline constexpr std::chrono::milliseconds kLogTimeout{500};

void log_line(int priority, std::string text);

// Gives the lines that are held up a last chance.
void flush_log();

// For a failure that the step can run in spite of, and that an admin should be able to find.
// `consequence` says what the failure means, as in "the agent is exempt from the OOM killer".
template <class T>
void warn_on_failure(const Result<T>& result, const std::string& consequence) {
    if (!result) log_line(LOG_WARNING, consequence + ": " + result.error().message);
}

}  // namespace berth::keeper
