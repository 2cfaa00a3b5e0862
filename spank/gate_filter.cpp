#include "spank/gate_filter.hpp"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/ioctl.h>
#include <linux/seccomp.h>
#include <rdma/hfi/hfi1_user.h>
#include <sys/syscall.h>

#include <array>
#include <cstddef>

namespace berth::spank {

Result<Fd> install_gate_filter() {
    // The hfi1 driver exists only for x86-64. It reads the low half of the command, as this does.
    std::array<sock_filter, 8> program{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ioctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, HFI1_IOCTL_ASSIGN_CTXT, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog filter{program.size(), program.data()};
    // Without SPEC_ALLOW, older kernels would turn speculation off for the whole job.
    const long listener =
        ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                  SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter);
    if (listener < 0) return fail_errno("mode=enforce cannot hold this task to its quota: seccomp");
    return Fd(static_cast<int>(listener));
}

}  // namespace berth::spank
