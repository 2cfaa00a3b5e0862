// For a failure that the step can run in spite of, and that an admin should be able to find.
#pragma once

#include <syslog.h>

#include "common/result.hpp"

namespace berth::keeper {

// `consequence` says what the failure means, as in "the agent is exempt from the OOM killer".
template <class T>
void warn_on_failure(const Result<T>& result, const std::string& consequence) {
    if (!result)
        ::syslog(LOG_WARNING, "%s: %s", consequence.c_str(), result.error().message.c_str());
}

}  // namespace berth::keeper
