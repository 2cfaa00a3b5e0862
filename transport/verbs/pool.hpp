// Unregistered memory for copies of packets. Blocks are reused, so steady traffic allocates
// nothing. A peer that does not answer ties up only these, never the device's buffers.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "transport/verbs/packet.hpp"

namespace berth::transport::verbs {

// Its bytes follow it in memory.
struct Block {
    Block* next = nullptr;
    uint32_t size = 0;
    uint8_t size_class = 0;
    bool arrived = false;  // The peer holds it, but has not acknowledged it.
    bool lost = false;     // It is to be sent again.

    std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
    Bytes bytes() { return {data(), size}; }
    Header& header() { return *reinterpret_cast<Header*>(data()); }

    void append(Bytes more) {
        if (!more.empty()) std::memcpy(data() + size, more.data(), more.size());
        size += static_cast<uint32_t>(more.size());
    }
};

class Pool {
  public:
    static constexpr std::array<size_t, 4> kCapacities{128, 1024, kLargestMtu, 16384};

    // An empty block with room for `capacity` bytes, at most the last of kCapacities.
    Block& take(size_t capacity) {
        uint8_t size_class = 0;
        while (kCapacities.at(size_class) < capacity) ++size_class;
        void* memory = spare_[size_class];
        if (memory != nullptr) {
            spare_[size_class] = spare_[size_class]->next;
        } else {
            const size_t bytes = sizeof(Block) + kCapacities[size_class];
            memory = owned_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
            owned_bytes_ += bytes;
        }
        taken_bytes_ += kCapacities[size_class];
        return *new (memory) Block{.size_class = size_class};
    }

    void give_back(Block& block) {
        taken_bytes_ -= kCapacities[block.size_class];
        block.next = std::exchange(spare_[block.size_class], &block);
    }

    size_t taken_bytes() const { return taken_bytes_; }
    size_t owned_bytes() const { return owned_bytes_; }

  private:
    std::vector<std::unique_ptr<std::byte[]>> owned_;
    std::array<Block*, kCapacities.size()> spare_{};
    size_t taken_bytes_ = 0;
    size_t owned_bytes_ = 0;
};

}  // namespace berth::transport::verbs
