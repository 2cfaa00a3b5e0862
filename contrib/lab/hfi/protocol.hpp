// How a process calls the emulated driver.
//
// A call is one datagram to kDriverSocket. It carries a socket for the reply and, for an ioctl,
// the caller's descriptor of the device. A call with no device only brings nfreectxts up to date.
#pragma once

#include <rdma/hfi/hfi1_user.h>
#include <rdma/rdma_user_ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>

namespace berth::lab {

inline constexpr sockaddr_un kDriverSocket{AF_UNIX, "/run/lab/hfi.socket"};

struct DriverCall {
    uint32_t command = 0;
    hfi1_user_info user{};  // For HFI1_IOCTL_ASSIGN_CTXT.
};

struct Reply {
    int error = 0;
    uint32_t size = 0;  // How much of `output` goes to the ioctl's argument.
    union {
        hfi1_base_info base;
        hfi1_ctxt_info context;
        uint32_t version;
    } output{};
};

}  // namespace berth::lab
