// What the PSM2 transport keeps in Request::scratch.
#pragma once

#include <psm2.h>
#include <psm2_mq.h>

#include "transport/request.hpp"

namespace berth::transport {

enum : size_t { kPsm2Handle, kPsm2Offset, kPsm2State };

// The state's low half is a send's series, placed as in the tag. 0 is a plain posted receive.
inline constexpr uint64_t kPsm2Sending = uint64_t{1} << 32;
inline constexpr uint64_t kPsm2Matched = uint64_t{1} << 33;
inline constexpr uint64_t kPsm2InSeries = uint64_t{1} << 34;

// Only libpsm2 accesses the handle as a pointer, so this breaks no aliasing rule.
inline psm2_mq_req_t* psm2_handle(Request& request) {
    return reinterpret_cast<psm2_mq_req_t*>(&request.scratch[kPsm2Handle]);
}

// libpsm2's requests begin with this public structure.
inline psm2_mq_req_user& psm2_view(psm2_mq_req_t handle) {
    return *reinterpret_cast<psm2_mq_req_user*>(handle);
}

}  // namespace berth::transport
