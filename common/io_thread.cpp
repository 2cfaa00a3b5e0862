#include "common/io_thread.hpp"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace berth {

struct IoThread::State {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> queue;  // The first is the one at work.
    std::optional<clockid_t> cpu_clock;       // Once the thread has started.
    bool stuck = false;
    bool closing = false;

    void run() {
        for (std::unique_lock lock(mutex);;) {
            changed.wait(lock, [this] { return closing || !queue.empty(); });
            if (queue.empty()) return;
            std::function<void()> work = std::move(queue.front());
            lock.unlock();
            std::exchange(work, nullptr)();
            lock.lock();
            queue.pop_front();
            stuck = stuck && !queue.empty();
            changed.notify_all();
        }
    }

    std::pair<time_t, long> cpu_time() const {
        timespec used{};
        if (cpu_clock) ::clock_gettime(*cpu_clock, &used);
        return {used.tv_sec, used.tv_nsec};
    }
};

IoThread::IoThread(std::string subject, std::chrono::milliseconds timeout)
    : subject_(std::move(subject)), timeout_(timeout), state_(std::make_shared<State>()) {}

IoThread::~IoThread() {
    const std::lock_guard lock(state_->mutex);
    state_->closing = true;
    state_->changed.notify_all();
}

bool IoThread::start(std::function<void()> work) {
    const std::lock_guard lock(state_->mutex);
    if (!state_->cpu_clock) {
        std::thread thread([state = state_] { state->run(); });
        ::pthread_getcpuclockid(thread.native_handle(), &state_->cpu_clock.emplace());
        thread.detach();
    }
    if (state_->queue.size() == kMaxQueued) return false;
    state_->queue.push_back(std::move(work));
    state_->changed.notify_all();
    return true;
}

bool IoThread::finish(std::function<void()> work) {
    const bool was_stuck = is_stuck();
    return start(std::move(work)) && !was_stuck && drain();
}

// It counts ticks rather than time, so that a process that was stopped does not blame its thread.
bool IoThread::drain() {
    constexpr int kTicks = 10;
    std::unique_lock lock(state_->mutex);
    std::pair<time_t, long> used;
    for (int tick = 0, blocked = 0; tick < kSlowFactor * kTicks && blocked < kTicks; ++tick) {
        if (state_->changed.wait_for(lock, timeout_ / kTicks,
                                     [&] { return state_->queue.empty(); }))
            return true;
        const auto before = std::exchange(used, state_->cpu_time());
        blocked = used == before ? blocked + 1 : 1;
    }
    state_->stuck = true;
    return false;
}

bool IoThread::is_stuck() const {
    const std::lock_guard lock(state_->mutex);
    return state_->stuck;
}

Result<> IoThread::timed_out() const {
    return fail("{} did not answer within {:g} s", subject_,
                std::chrono::duration<double>(timeout_).count());
}

}  // namespace berth
