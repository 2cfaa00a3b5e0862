// Values that no other process can guess.
#pragma once

#include <sys/random.h>

#include "transport/fault.hpp"

namespace berth::transport {

template <class T>
FaultOr<T> random_value() {
    T value;
    if (::getentropy(&value, sizeof value) != 0) return fault_errno("cannot get random bytes");
    return value;
}

}  // namespace berth::transport
