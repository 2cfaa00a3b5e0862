// One descriptor that stands for all that an endpoint would sleep on.
#pragma once

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <chrono>

#include "common/fd.hpp"
#include "transport/fault.hpp"

namespace berth::transport {

class PollDescriptor {
  public:
    // It becomes readable with any of `fds`, or after `at_most`. Its number never changes.
    FaultOr<int> arm(const std::array<int, 4>& fds, std::chrono::microseconds at_most) {
        armed_ = true;
        if (!epoll_) {
            Fd epoll(::epoll_create1(EPOLL_CLOEXEC));
            timer_.reset(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
            if (!epoll || !timer_ || !watch(epoll, timer_.get()))
                return fault_errno("cannot make a descriptor to poll");
            epoll_ = std::move(epoll);
        }
        for (size_t kind = 0; kind < fds.size(); ++kind) {
            // One that was closed has left by itself, and its number may be in use again.
            if (watched_[kind] >= 0 && watched_[kind] != fds[kind])
                ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, watched_[kind], nullptr);
        }
        watched_ = fds;
        for (const int fd : fds) {
            if (fd >= 0 && !watch(epoll_, fd))
                return fault_errno("cannot add to a descriptor to poll");
        }
        // A time of 0 would stop the timer.
        const int64_t nanoseconds = std::max<int64_t>(at_most.count() * 1000, 1);
        const itimerspec when{{}, {nanoseconds / std::nano::den, nanoseconds % std::nano::den}};
        ::timerfd_settime(timer_.get(), 0, &when, nullptr);
        return epoll_.get();
    }

    // Says whether it was armed.
    bool disarm() { return std::exchange(armed_, false); }

  private:
    static bool watch(const Fd& epoll, int fd) {
        epoll_event event{EPOLLIN, {}};
        return ::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST;
    }

    Fd epoll_;
    Fd timer_;
    std::array<int, 4> watched_{-1, -1, -1, -1};
    bool armed_ = false;
};

}  // namespace berth::transport
