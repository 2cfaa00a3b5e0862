// Typed failures. They cross the C ABI as berth_status, which has the same values.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "common/codec.hpp"
#include "common/result.hpp"

namespace berth::transport {

enum class Code : int {
    kOk = 0,
    kPending = 1,      // Not finished yet.
    kTimeout = 2,      // The deadline passed. The operation goes on.
    kInvalid = 3,      // A bad argument or setting.
    kOverGrant = 4,    // More than the budget allows.
    kExhausted = 5,    // The device or the system refused what the budget allowed.
    kUnavailable = 6,  // No such device, library or PMIx server.
    kUnreachable = 7,  // No transport in common with the peer.
    kPeerDead = 8,
    kTruncated = 9,  // The message was longer than the buffer, which holds its beginning.
    kCancelled = 10,
    kSystem = 11,  // Any other failure of a system call or library.
    kDenied = 12,  // The target of a one-sided request has no such region, or forbids that use.
};

enum class Resource : int {
    kNone = 0,
    kPsm2Endpoints = 1,
    kQueuePairs = 2,
    kVerbsObjects = 3,  // What the rdma cgroup counts: PDs, CQs, SRQs, QPs, MRs and AHs.
};

struct Fault {
    Code code = Code::kSystem;
    std::string message;
    // The numbers behind kOverGrant.
    Resource resource = Resource::kNone;
    int64_t requested = 0;
    int64_t in_use = 0;
    int64_t granted = 0;
    BERTH_FIELDS(code, resource, requested, in_use, granted, message)
};

template <class T = void>
using FaultOr = tl::expected<T, Fault>;

template <class... Args>
tl::unexpected<Fault> fault(Code code, fmt::format_string<Args...> format, Args&&... args) {
    return tl::unexpected(Fault{code, fmt::format(format, std::forward<Args>(args)...)});
}

// A system call's failure. Its errno chooses the code.
inline tl::unexpected<Fault> system_fault(Error error) {
    const bool exhausted = error.code == ENOMEM || error.code == EAGAIN || error.code == EMFILE ||
                           error.code == ENFILE || error.code == ENOSPC;
    return tl::unexpected(
        Fault{exhausted ? Code::kExhausted : Code::kSystem, std::move(error.message)});
}

// Like fault(), followed by the text of errno, which also chooses the code.
template <class... Args>
tl::unexpected<Fault> fault_errno(fmt::format_string<Args...> format, Args&&... args) {
    return system_fault(fail_errno(format, std::forward<Args>(args)...).value());
}

// Hands a callee's fault on to the caller.
template <class T>
tl::unexpected<Fault> pass_on(const FaultOr<T>& failed) {
    return tl::unexpected(failed.error());
}

}  // namespace berth::transport
