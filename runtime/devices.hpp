// Opens one rank's transports, within its allowance.
#pragma once

#include "runtime/job.hpp"

namespace berth::runtime {

struct Opened {
    transport::Transports transports;
    std::string notice;  // Why a faster transport was passed over, which the user must be told.
};

FaultOr<Opened> open_transports(const Job& job, const transport::Wiring& wiring, Kinds kinds);

}  // namespace berth::runtime
