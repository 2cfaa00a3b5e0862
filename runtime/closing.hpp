// What closing an endpoint waits for, whichever way it was opened.
#pragma once

#include <functional>

#include "transport/endpoint.hpp"

namespace berth::runtime {

inline constexpr std::chrono::seconds kClosingGrace{5};

class ClosingGoal final : public transport::Goal {
  public:
    ClosingGoal(const char* awaited, std::function<bool()> condition, int fd = -1)
        : awaited_(awaited), condition_(std::move(condition)), fd_(fd) {}

    bool reached() override { return condition_(); }
    std::vector<int> missing() const override { return {transport::kAnySource}; }
    std::string stall_text(const std::string& /*names*/) const override {
        return fmt::format("to close its endpoint, for {}", awaited_);
    }
    int fd() const override { return fd_; }

  private:
    const char* awaited_;
    std::function<bool()> condition_;
    int fd_;
};

inline void settle(transport::RankEndpoint& endpoint, transport::Timeout timeout) {
    ClosingGoal settling("its last messages to be taken", [&] { return endpoint.settled(); });
    endpoint.wait(settling, timeout);
}

inline void abandon_shared_memory(transport::RankEndpoint& endpoint) {
    transport::Shm* shm = endpoint.shm();
    if (shm == nullptr) return;
    // The program may free its buffers next.
    ClosingGoal unwritten("a sender to finish", [&] { return !shm->is_written_to(); });
    endpoint.wait(unwritten, kClosingGrace);
    shm->leave(transport::shm::Presence::kDead);
}

}  // namespace berth::runtime
