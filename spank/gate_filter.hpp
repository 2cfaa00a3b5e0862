// The seccomp filter behind `mode=enforce`.
#pragma once

#include "common/fd.hpp"
#include "common/result.hpp"

namespace berth::spank {

// From now on, this process and its descendants are stopped at the ioctl that takes an HFI
// context, until the holder of the returned listener answers. No other call leaves the kernel.
Result<Fd> install_gate_filter();

}  // namespace berth::spank
