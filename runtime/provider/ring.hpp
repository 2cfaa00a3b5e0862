// A first-in, first-out queue that grows, and whose push is a few instructions.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace berth::provider {

template <class Item>
class Ring {
  public:
    bool empty() const { return first_ == end_; }
    size_t size() const { return end_ - first_; }
    const Item& front() const { return items_[first_ & mask_]; }
    void pop() { ++first_; }

    // The new last item, for the caller to write in place. A copy of fields that were just stored
    // would wait for every earlier store, and one of those is often to another rank's mailbox.
    [[gnu::always_inline]] Item& push() {
        if (size() > mask_) [[unlikely]] {
            grow();
        }
        return items_[end_++ & mask_];
    }

  private:
    static constexpr size_t kFirstRoom = 64;  // A power of two.

    [[gnu::noinline]] void grow() {
        const size_t room = items_.size();
        items_.resize(2 * room);
        // Each item is then at both of the places that its number could now have.
        std::copy_n(items_.data(), room, items_.data() + room);
        mask_ = 2 * room - 1;
    }

    std::vector<Item> items_ = std::vector<Item>(kFirstRoom);
    size_t mask_ = kFirstRoom - 1;
    size_t first_ = 0;
    size_t end_ = 0;
};

}  // namespace berth::provider
