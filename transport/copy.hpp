// memcpy, without the call for the few bytes that most small messages have.
#pragma once

#include <cstddef>
#include <cstring>

namespace berth::transport {

// Either pointer may be null when `length` is 0.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from, size_t length) {
    if (length >= 8 && length <= 16) {
        std::memcpy(to, from, 8);
        std::memcpy(to + length - 8, from + length - 8, 8);
    } else if (length != 0) {
        std::memcpy(to, from, length);
    }
}

}  // namespace berth::transport
