// The event loop, its timers and its watches on descriptors. An idle loop never wakes.
//
// Only post() and stop() may be called from another thread. Timers, watches, links and listeners
// must be destroyed before their loop, and any of them may be destroyed inside its own callback.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "common/result.hpp"

namespace berth {

using Task = std::function<void()>;

class Loop {
  public:
    static Result<std::unique_ptr<Loop>> create();
    ~Loop();

    // Runs until stop(), and may then be run again. An exception from a callback ends it with an
    // error.
    Result<> run();
    void stop();
    void post(Task task);

  private:
    friend class Timer;
    friend class Watch;
    struct State;
    explicit Loop(std::unique_ptr<State> state);
    std::unique_ptr<State> state_;
};

// Calls `task` once after `delay`, unless it is cancelled, assigned to or destroyed first.
class Timer {
  public:
    Timer() = default;
    Timer(Loop& loop, std::chrono::milliseconds delay, Task task);
    Timer(Timer&&) noexcept = default;
    Timer& operator=(Timer&&) noexcept = default;

    void cancel() { state_.reset(); }
    bool pending() const;

  private:
    struct State;
    std::shared_ptr<State> state_;
};

// Watches a descriptor that it does not own, and must be destroyed before that is closed. A
// descriptor has at most one watch, which makes it non-blocking for good.
class Watch {
  public:
    Watch() = default;
    Watch(Watch&&) noexcept = default;
    Watch& operator=(Watch&&) noexcept = default;

    // Calls `on_readable` whenever a read would not block, which includes the end of the input.
    static Result<Watch> start(Loop& loop, int fd, Task on_readable);

    // Calls `task` once, when a write would not block. Replaces an earlier one.
    void when_writable(Task task);
    void cancel() { state_.reset(); }

  private:
    struct State;
    std::shared_ptr<State> state_;
};

}  // namespace berth
