// Memory that peers may read and write, and the checks that keep them within it. No I/O.
#pragma once

#include <unordered_map>

#include "transport/fault.hpp"

namespace berth::transport {

inline constexpr unsigned kMayRead = 1;
inline constexpr unsigned kMayWrite = 2;

// The values of berth_atomic_op.
enum class AtomicOp : uint8_t { kRead, kSwap, kCompareSwap, kAdd, kAnd, kOr, kXor };

struct Atomic {
    AtomicOp op = AtomicOp::kRead;
    uint64_t operand = 0;
    uint64_t expected = 0;  // For kCompareSwap.
};

class Regions {
  public:
    // Far above the windows and cached buffers of any MPI.
    static constexpr size_t kMaxRegions = size_t{1} << 20;

    FaultOr<> add(uint64_t key, uintptr_t start, size_t size, unsigned access);
    bool has(uint64_t key) const { return regions_.contains(key); }

    // Those bytes of the region, or null if `access` to them is not allowed. The region is then in
    // use until release().
    std::byte* acquire(uint64_t key, uint64_t offset, uint64_t length, unsigned access);
    void release(uint64_t key) { --regions_.at(key).users; }

    // Refuses further uses, and forgets the region unless it is in use. Says whether it is gone.
    bool remove(uint64_t key);

  private:
    struct Region {
        uintptr_t start;
        size_t size;
        unsigned access;
        int users = 0;
    };

    std::unordered_map<uint64_t, Region> regions_;
};

// On an aligned integer of 4 or 8 bytes, whose old value is stored in `before`. False for any
// other.
bool apply_atomic(const Atomic& atomic, std::byte* target, size_t width, std::byte* before);

}  // namespace berth::transport
