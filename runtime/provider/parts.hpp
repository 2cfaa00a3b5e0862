// The buffers of one operation.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <span>

namespace berth::provider {

using Parts = std::span<const iovec>;

inline iovec part_of(const void* buffer, size_t size) {
    return {const_cast<void*>(buffer), size};
}

inline size_t size_of(Parts parts) {
    size_t size = 0;
    for (const iovec& part : parts) size += part.iov_len;
    return size;
}

inline void gather(Parts parts, std::byte* to) {
    for (const iovec& part : parts)
        to = std::copy_n(static_cast<const std::byte*>(part.iov_base), part.iov_len, to);
}

}  // namespace berth::provider
