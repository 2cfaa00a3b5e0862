// The real hfi1 driver sleeps while it assigns a context, and fails with EINTR if a signal arrives
// meanwhile. The lab's never does, so this stands in front of it in the scenario program.
#include "tests/programs/runtime/slow_driver.hpp"

#include <dlfcn.h>
#include <linux/ioctl.h>
#include <poll.h>

namespace {

constexpr unsigned kRdmaIoctls = 0x1b;
constexpr unsigned kAssignContext = 0xe1;

}  // namespace

[[gnu::visibility("default")]] int slow_ioctl(int fd, unsigned long command,
                                              void* argument) __asm__("ioctl");

int slow_ioctl(int fd, unsigned long command, void* argument) {
    if (_IOC_TYPE(command) == kRdmaIoctls && _IOC_NR(command) == kAssignContext) {
        ++berth::testing::contexts_asked_for;
        if (::poll(nullptr, 0, 2) < 0) return -1;
    }
    return reinterpret_cast<decltype(&slow_ioctl)>(::dlsym(RTLD_NEXT, "ioctl"))(fd, command,
                                                                                argument);
}
