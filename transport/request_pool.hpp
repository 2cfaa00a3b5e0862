// An endpoint's requests. They are reused, so only a new peak of outstanding ones allocates.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "transport/request.hpp"

namespace berth::transport {

class RequestPool {
  public:
    // A send and a receive for each of two million peers.
    static constexpr size_t kMaxRequests = size_t{1} << 22;

    // Null at the limit.
    MessageRequest* take() {
        if (free_ == nullptr && !grow(kMaxRequests)) [[unlikely]] {
            return nullptr;
        }
        return std::exchange(free_, free_->next);
    }

    MessageRequest& take_past_limit() {
        if (free_ == nullptr) grow(SIZE_MAX);
        return *std::exchange(free_, free_->next);
    }

    // The request must have finished.
    void give_back(MessageRequest& request) { request.next = std::exchange(free_, &request); }

    template <class Action>
    void for_each_pending(Action action) {
        for (const auto& block : blocks_) {
            for (MessageRequest& request : *block) {
                if (request.code == Code::kPending) action(request);
            }
        }
    }

    size_t memory_bytes() const { return blocks_.size() * sizeof(Block); }

  private:
    using Block = std::array<MessageRequest, 64>;

    [[gnu::noinline]] bool grow(size_t limit) {
        if (blocks_.size() * std::tuple_size_v<Block> >= limit) return false;
        for (MessageRequest& request : *blocks_.emplace_back(std::make_unique<Block>())) {
            request.code = Code::kOk;
            give_back(request);
        }
        return true;
    }

    MessageRequest* free_ = nullptr;
    std::vector<std::unique_ptr<Block>> blocks_;
};

}  // namespace berth::transport
