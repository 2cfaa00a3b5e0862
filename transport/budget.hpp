// What one process may take from its devices. All of its endpoints and native handles draw on the
// same budget, from any thread.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <limits>
#include <utility>

#include "transport/fault.hpp"

namespace berth::transport {

class Budget {
  public:
    static constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

    struct Limits {
        int64_t psm2_endpoints = 0;
        int64_t queue_pairs = 0;
        int64_t verbs_objects = kUnlimited;
    };

    // Gives its units back when destroyed, which must be before the budget is.
    class Hold {
      public:
        Hold() = default;
        Hold(Hold&& other) noexcept { *this = std::move(other); }
        Hold& operator=(Hold&& other) noexcept {
            std::swap(used_, other.used_);
            std::swap(count_, other.count_);
            return *this;
        }
        ~Hold() {
            if (used_ != nullptr) *used_ -= count_;
        }

      private:
        friend class Budget;
        std::atomic<int64_t>* used_ = nullptr;
        int64_t count_ = 0;
    };

    explicit Budget(const Limits& limits)
        : limits_{0, limits.psm2_endpoints, limits.queue_pairs, limits.verbs_objects} {}

    // kOverGrant, with the numbers, if fewer than `count` are left. A queue pair is also a verbs
    // object, so it takes one of each.
    FaultOr<Hold> take(Resource resource, int64_t count = 1);

    int64_t limit(Resource resource) const { return limits_[static_cast<size_t>(resource)]; }
    int64_t in_use(Resource resource) const { return used_[static_cast<size_t>(resource)]; }
    int64_t left(Resource resource) const { return limit(resource) - in_use(resource); }

  private:
    std::array<int64_t, 4> limits_;
    std::array<std::atomic<int64_t>, 4> used_{};
};

}  // namespace berth::transport
