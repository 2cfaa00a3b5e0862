// The node's part of a barrier: one shared counter, and one wake-up for all who sleep.
#include "transport/shm/shm.hpp"

namespace berth::transport {

void Shm::enter_barrier(bool hold) {
    slot(me_).barriers_entered.store(++barriers_, std::memory_order_relaxed);
    arrivals_needed_ += ranks().size();
    barrier_role_ =
        hold && me_ == 0 ? BarrierRole::kAwaitingArrivals : BarrierRole::kAwaitingRelease;
    if (++header_->arrivals != arrivals_needed_) return;
    if (hold) {
        wake_if_asleep(0);
    } else {
        release_barrier();
    }
}

bool Shm::all_entered() const {
    return header_->arrivals >= arrivals_needed_;
}

void Shm::release_barrier() {
    header_->barriers_released = barriers_;
    wake_barrier();
}

std::vector<int> Shm::absent_from_barrier() const {
    std::vector<int> absent;
    for (size_t index = 0; index < ranks().size(); ++index) {
        const uint32_t entered = slot(index).barriers_entered.load(std::memory_order_relaxed);
        if (entered == barriers_ - 1) absent.push_back(ranks()[index]);
    }
    return absent;
}

void Shm::break_barriers(int dead_rank) {
    int32_t whole = 0;
    if (header_->broken_by.compare_exchange_strong(whole, dead_rank + 1)) wake_barrier();
}

std::optional<int> Shm::barriers_broken_by() const {
    const int32_t value = header_->broken_by;
    return value == 0 ? std::nullopt : std::optional(value - 1);
}

}  // namespace berth::transport
