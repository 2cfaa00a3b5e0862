// A thread for calls that may never return, such as those on a hung file system, on a lock whose
// holder is stopped, or on a syslog that nobody reads. Its owner waits only while it gets
// somewhere.
//
// Work can outlive the wait for it, so it must own all that it touches.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "common/result.hpp"

namespace berth {

class IoThread {
  public:
    // Work that is merely slow, as on a crowded machine, gets this many times the timeout.
    static constexpr int kSlowFactor = 4;
    // Past this, work for a thread that is stuck is dropped.
    static constexpr size_t kMaxQueued = 1024;

    // `timeout` is how long work may be blocked. `subject` is what it is blocked on, for errors.
    IoThread(std::string subject, std::chrono::milliseconds timeout);
    IoThread(const IoThread&) = delete;
    IoThread& operator=(const IoThread&) = delete;
    // Waits for nothing. A thread that is stuck ends with the process.
    ~IoThread();

    // What `work` returns, which is a Result. While earlier work is stuck it fails at once.
    template <class Work>
    auto call(Work work) -> decltype(work()) {
        if (is_stuck()) return pass_on(timed_out());
        const auto result = std::make_shared<std::optional<decltype(work())>>();
        if (!finish([result, work = std::move(work)] { *result = work(); }))
            return pass_on(timed_out());
        return std::move(**result);
    }

    // Whether `work` is done. Behind work that is stuck, it is queued and not waited for.
    bool finish(std::function<void()> work);

    // Waits for nothing. False if there is no room for it.
    bool start(std::function<void()> work);

    // Waits once more for what is stuck.
    bool drain();

  private:
    struct State;

    bool is_stuck() const;
    Result<> timed_out() const;

    std::string subject_;
    std::chrono::milliseconds timeout_;
    std::shared_ptr<State> state_;
};

}  // namespace berth
