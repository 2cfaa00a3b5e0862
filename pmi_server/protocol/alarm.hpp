// Time-outs for code that decides and does no I/O. Such code reads no clock: it asks a Scheduler to
// call it back, which is the event loop in the product and a counter in a test.
#pragma once

#include <utility>

#include "rendezvous/net/loop.hpp"

namespace berth::pmi {

class Scheduler {
  public:
    virtual ~Scheduler() = default;

    // Calls `task` once after `delay`, unless the result has been dropped. `task` may drop it.
    virtual std::shared_ptr<void> schedule(std::chrono::milliseconds delay, Task task) = 0;
};

class LoopScheduler final : public Scheduler {
  public:
    explicit LoopScheduler(Loop& loop) : loop_(loop) {}

    std::shared_ptr<void> schedule(std::chrono::milliseconds delay, Task task) override {
        return std::make_shared<Timer>(loop_, delay, std::move(task));
    }

  private:
    Loop& loop_;
};

// Calls `task` once after `delay`, unless it is cancelled, assigned to or destroyed first.
class Alarm {
  public:
    Alarm() = default;
    Alarm(Scheduler& scheduler, std::chrono::milliseconds delay, Task task)
        : state_(std::make_unique<State>()) {
        state_->scheduled =
            scheduler.schedule(delay, [state = state_.get(), task = std::move(task)] {
                state->rung = true;
                task();
            });
    }

    void cancel() { state_.reset(); }
    bool pending() const { return state_ && !state_->rung; }

  private:
    struct State {
        std::shared_ptr<void> scheduled;
        bool rung = false;
    };
    std::unique_ptr<State> state_;
};

}  // namespace berth::pmi
