// Waiting while an endpoint is being opened, when there are no transports yet.
#pragma once

#include <poll.h>

#include <functional>
#include <span>

#include "runtime/launcher.hpp"
#include "transport/missing.hpp"

namespace berth::runtime {

class OpenWaiter {
  public:
    OpenWaiter(Launcher& launcher, std::chrono::milliseconds stall, std::string advice)
        : launcher_(launcher), report_after_(stall), advice_(std::move(advice)) {}

    // Waits until one of `fds` is readable, for at most `milliseconds`. Says who `missing` is if
    // the opening has stalled, unless that is empty. Fails once a rank is known to have died.
    FaultOr<> wait(std::span<pollfd> fds, int milliseconds,
                   const std::function<std::string()>& missing) {
        if (::poll(fds.data(), fds.size(), milliseconds) > 0) return {};
        const auto waited = transport::Clock::now() - start_;
        // A job on one node has not asked yet, since that costs a round trip.
        if (waited >= std::chrono::milliseconds(kLookMilliseconds)) launcher_.watch_for_deaths();
        const Identity& me = launcher_.identity();
        if (const std::vector<int> dead = launcher_.dead_ranks(); !dead.empty()) {
            return fault(Code::kPeerDead, "rank {} died before its endpoint was open",
                         dead.front());
        }
        if (report_after_.count() == 0 || waited < report_after_) return {};
        report_after_ *= 2;
        if (const std::string names = missing(); !names.empty()) {
            transport::tell_user(
                fmt::format("rank {} on {} has waited {} s to open an endpoint, for {}", me.rank,
                            me.node, std::chrono::floor<std::chrono::seconds>(waited).count(),
                            names),
                advice_);
        }
        return {};
    }

    // The same for one descriptor, until it is readable.
    FaultOr<> wait_for(int fd, const std::function<std::string()>& missing) {
        pollfd one{fd, POLLIN, 0};
        while (one.revents == 0) {
            if (auto waited = wait({&one, 1}, kLookMilliseconds, missing); !waited) return waited;
        }
        return {};
    }

    static constexpr int kLookMilliseconds = 500;

  private:
    Launcher& launcher_;
    std::chrono::milliseconds report_after_;
    std::string advice_;
    transport::Clock::time_point start_ = transport::Clock::now();
};

}  // namespace berth::runtime
