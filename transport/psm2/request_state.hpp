// What the PSM2 transport keeps in MessageRequest::scratch.
#pragma once

#include <psm2.h>
#include <psm2_mq.h>

#include "transport/request.hpp"

namespace berth::transport {

enum : size_t { kPsm2Handle, kPsm2State, kPsm2Turn };

enum : uint64_t {
    kPsm2Posted,  // A receive that libpsm2 matches, and that can be cancelled until it does.
    kPsm2Held,    // libpsm2 does not have it: it is in the inbox, or waits for a connection.
    kPsm2Sending,
    kPsm2Matched,
    kPsm2AwaitingDescriptor,
    kPsm2AwaitingPiece,
};

// Only libpsm2 accesses the handle as a pointer, so this breaks no aliasing rule.
inline psm2_mq_req_t* psm2_handle(MessageRequest& request) {
    return reinterpret_cast<psm2_mq_req_t*>(&request.scratch[kPsm2Handle]);
}

// libpsm2's requests begin with this public structure.
inline psm2_mq_req_user& psm2_view(psm2_mq_req_t handle) {
    return *reinterpret_cast<psm2_mq_req_user*>(handle);
}

}  // namespace berth::transport
