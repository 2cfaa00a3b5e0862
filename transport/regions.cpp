#include "transport/regions.hpp"

#include <atomic>
#include <cstring>

namespace berth::transport {
namespace {

template <class Integer>
bool apply_as(const Atomic& atomic, std::byte* target, std::byte* before) {
    if (reinterpret_cast<uintptr_t>(target) % sizeof(Integer) != 0) return false;
    const std::atomic_ref value(*reinterpret_cast<Integer*>(target));
    const auto operand = static_cast<Integer>(atomic.operand);
    auto old = static_cast<Integer>(atomic.expected);
    switch (atomic.op) {
        case AtomicOp::kRead:
            old = value.load();
            break;
        case AtomicOp::kSwap:
            old = value.exchange(operand);
            break;
        case AtomicOp::kCompareSwap:
            value.compare_exchange_strong(old, operand);
            break;
        case AtomicOp::kAdd:
            old = value.fetch_add(operand);
            break;
        case AtomicOp::kAnd:
            old = value.fetch_and(operand);
            break;
        case AtomicOp::kOr:
            old = value.fetch_or(operand);
            break;
        case AtomicOp::kXor:
            old = value.fetch_xor(operand);
            break;
        default:
            return false;
    }
    std::memcpy(before, &old, sizeof old);
    return true;
}

}  // namespace

FaultOr<> Regions::add(uint64_t key, uintptr_t start, size_t size, unsigned access) {
    if (size > UINTPTR_MAX - start)
        return fault(Code::kInvalid, "a region of {} bytes at {:#x} wraps around", size, start);
    if (regions_.size() >= kMaxRegions)
        return fault(Code::kExhausted, "{} regions are registered, which is the limit",
                     kMaxRegions);
    if (regions_.try_emplace(key, Region{start, size, access}).second) return {};
    return fault(Code::kInvalid, "a region already has the key {:#x}", key);
}

std::byte* Regions::acquire(uint64_t key, uint64_t offset, uint64_t length, unsigned access) {
    const auto found = regions_.find(key);
    if (found == regions_.end()) return nullptr;
    Region& region = found->second;
    if ((region.access & access) != access || offset > region.size ||
        length > region.size - offset || region.start + offset == 0) {
        return nullptr;
    }
    ++region.users;
    return reinterpret_cast<std::byte*>(region.start + offset);
}

bool Regions::remove(uint64_t key) {
    const auto found = regions_.find(key);
    if (found == regions_.end()) return true;
    found->second.access = 0;
    if (found->second.users != 0) return false;
    regions_.erase(found);
    return true;
}

bool apply_atomic(const Atomic& atomic, std::byte* target, size_t width, std::byte* before) {
    if (width == sizeof(uint32_t)) return apply_as<uint32_t>(atomic, target, before);
    return width == sizeof(uint64_t) && apply_as<uint64_t>(atomic, target, before);
}

}  // namespace berth::transport
