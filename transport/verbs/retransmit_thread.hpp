// Stands in for a program that has stopped calling.
//
// Without it, a rank that sends and then waits in MPI or computes would leave its peer waiting for
// a datagram that nobody sends again, and would look dead to a peer whose connection has broken.
// Its thread sleeps until there is a connection or something is unacknowledged, and acts only when
// half a second has passed with no call.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "transport/verbs/tuning.hpp"

namespace berth::transport::verbs {

class RetransmitThread {
  public:
    // `retransmit` runs with lock() held. It returns the time until it is needed again, or kNever.
    // Throws std::system_error if there can be no further thread.
    explicit RetransmitThread(std::function<Time()> retransmit);
    RetransmitThread(const RetransmitThread&) = delete;
    RetransmitThread& operator=(const RetransmitThread&) = delete;
    ~RetransmitThread();

    // Around each of the program's calls, which may nest.
    void lock() { engine_mutex_.lock(); }
    void unlock() {
        calls_.store(calls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        engine_mutex_.unlock();
    }

    // There has been traffic. Needs lock().
    void watch() {
        if (!watching_.load(std::memory_order_relaxed)) start_watching();
    }

  private:
    void start_watching();
    void run();

    const std::function<Time()> retransmit_;
    std::recursive_mutex engine_mutex_;
    std::atomic<uint64_t> calls_ = 0;
    std::atomic<bool> watching_ = false;

    // For the thread's sleep alone, so that it never holds up a program that is calling.
    std::mutex sleep_mutex_;
    std::condition_variable changed_;
    bool ending_ = false;
    std::thread thread_;
};

}  // namespace berth::transport::verbs
