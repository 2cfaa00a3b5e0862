// The last line of every stall report, from the PMI server and from libberth.
#pragma once

#include <string>

namespace berth {

// `step` is JOB or JOB.STEP.
inline std::string stall_advice(const std::string& step) {
    return "`berth stacks " + step + "` shows where each rank is.";
}

}  // namespace berth
