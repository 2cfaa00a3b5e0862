// libberth-hfi.so, which every process on a node with HFIs loads. It takes hfi1's ioctls to the
// emulated driver, and has nfreectxts brought up to date before it is opened.
//
// It keeps no state and needs only the C library.

#include <dlfcn.h>
#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "common/fd_passing.hpp"
#include "contrib/lab/hfi/protocol.hpp"
#include "contrib/lab/hfi/psm2_imports.hpp"

namespace berth::lab {
namespace {

// With a `device` of -1, the driver only settles its counts.
Reply call_driver(DriverCall request, int device) {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return {.error = errno};
    const Fd ours(ends[0]);
    Fd theirs(ends[1]);
    const Fd outgoing(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!outgoing) return {.error = errno};

    iovec body{&request, sizeof request};
    if (send_with_fds(outgoing.get(), {&body, 1}, {theirs.get(), device}, 0, &kDriverSocket) < 0) {
        return {.error = EIO};
    }
    theirs.reset();

    Reply reply;
    const ssize_t size = TEMP_FAILURE_RETRY(::recv(ours.get(), &reply, sizeof reply, 0));
    return size == sizeof reply ? reply : Reply{.error = EIO};
}

void before_open(const char* name) {
    if (name == nullptr) return;
    const std::string_view path = name;
    const int saved = errno;
    // libpsm2 looks at the ports before it opens an endpoint.
    if (path.ends_with("/phys_state")) redirect_psm2_imports();
    if (path.ends_with("nfreectxts")) call_driver({}, -1);
    errno = saved;
}

bool is_hfi1_command(uint32_t command) {
    return _IOC_TYPE(command) == RDMA_IOCTL_MAGIC &&
           _IOC_NR(command) >= _IOC_NR(HFI1_IOCTL_ASSIGN_CTXT) &&
           _IOC_NR(command) <= _IOC_NR(HFI1_IOCTL_GET_VERS);
}

int emulate_ioctl(int fd, uint32_t command, void* argument) {
    DriverCall request{.command = command};
    if (command == HFI1_IOCTL_ASSIGN_CTXT && argument != nullptr) {
        std::memcpy(&request.user, argument, sizeof request.user);
    }
    Reply reply = call_driver(request, fd);
    if (reply.size > 0 && argument == nullptr) reply.error = EFAULT;
    if (reply.error != 0) {
        errno = reply.error;
        return -1;
    }
    if (reply.size > 0) std::memcpy(argument, &reply.output, reply.size);
    return 0;
}

// Calls the function that `wrapper` stands in front of.
template <auto wrapper, class... Arguments>
auto call_next(const char* name, Arguments... arguments) {
    static void* cached = nullptr;
    void* next = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (next == nullptr) {
        next = ::dlsym(RTLD_NEXT, name);
        __atomic_store_n(&cached, next, __ATOMIC_RELAXED);
    }
    return reinterpret_cast<decltype(wrapper)>(next)(arguments...);
}

}  // namespace

// Each wrapper has a name of its own in C++, since the C library's headers rename and inline these.
#define BERTH_WRAP(type, name, parameters)                                     \
    [[gnu::visibility("default")]] type wrap_##name parameters __asm__(#name); \
    type wrap_##name parameters

#define BERTH_WRAP_OPEN(type, name, parameters, ...)       \
    BERTH_WRAP(type, name, parameters) {                   \
        before_open(path);                                 \
        return call_next<wrap_##name>(#name, __VA_ARGS__); \
    }

// libpsm2 exists only for x86-64, where an optional argument travels as a fixed one does.
BERTH_WRAP_OPEN(int, open, (const char* path, int flags, mode_t mode), path, flags, mode)
BERTH_WRAP_OPEN(int, open64, (const char* path, int flags, mode_t mode), path, flags, mode)
BERTH_WRAP_OPEN(int, __open_2, (const char* path, int flags), path, flags)
BERTH_WRAP_OPEN(int, __open64_2, (const char* path, int flags), path, flags)
BERTH_WRAP_OPEN(int, openat, (int at, const char* path, int flags, mode_t mode), at, path, flags,
                mode)
BERTH_WRAP_OPEN(int, openat64, (int at, const char* path, int flags, mode_t mode), at, path, flags,
                mode)
BERTH_WRAP_OPEN(int, __openat_2, (int at, const char* path, int flags), at, path, flags)
BERTH_WRAP_OPEN(int, __openat64_2, (int at, const char* path, int flags), at, path, flags)
BERTH_WRAP_OPEN(FILE*, fopen, (const char* path, const char* mode), path, mode)
BERTH_WRAP_OPEN(FILE*, fopen64, (const char* path, const char* mode), path, mode)

// The kernel sees the call first, so that a seccomp filter can refuse it.
BERTH_WRAP(int, ioctl, (int fd, unsigned long command, void* argument)) {
    const int result = call_next<wrap_ioctl>("ioctl", fd, command, argument);
    if (result >= 0 || errno != ENOTTY || !is_hfi1_command(command)) return result;
    return emulate_ioctl(fd, command, argument);
}

// AddressSanitizer would otherwise refuse to run behind a preloaded library.
BERTH_WRAP(const char*, __asan_default_options, ()) {
    return "verify_asan_link_order=0";
}

}  // namespace berth::lab
