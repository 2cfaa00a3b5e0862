// The owner of a shared mapping of a file.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

#include "transport/fault.hpp"

namespace berth::transport {

struct Unmap {
    size_t bytes = 0;
    void operator()(std::byte* start) const { ::munmap(start, bytes); }
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

inline FaultOr<Mapping> map_shared(int fd, size_t offset, size_t bytes, int protection) {
    void* start = ::mmap(nullptr, bytes, protection, MAP_SHARED, fd, static_cast<off_t>(offset));
    if (start == MAP_FAILED) return fault_errno("cannot map {} bytes of shared memory", bytes);
    return Mapping(static_cast<std::byte*>(start), Unmap{bytes});
}

}  // namespace berth::transport
