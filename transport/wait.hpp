// What an endpoint can wait for, and how it waits.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "transport/poller.hpp"

namespace berth::transport {

// How long a wait may last. A negative one has already run out.
using Timeout = std::chrono::microseconds;
inline constexpr Timeout kForever = Timeout::max();

// Something to wait for.
class Goal {
  public:
    virtual ~Goal() = default;
    virtual bool reached() = 0;
    // The ranks that it is waiting for.
    virtual std::vector<int> missing() const = 0;
    // Completes "has waited 60 s ...", given their names. Empty if another rank will say the same.
    virtual std::string stall_text(const std::string& names) const = 0;
    // What becomes readable when it may have been reached, if no transport would tell.
    virtual int fd() const { return -1; }
};

enum class Idling {
    kSpin,
    kSleep,
    kAdaptive,  // Spins until it finds that something else wants the CPU.
};

// Speaks of stalls in the endpoint's place.
class StallObserver {
  public:
    virtual ~StallObserver() = default;
    // Every few milliseconds while the endpoint is in use. `waited` is how long its caller has been
    // polling in vain.
    virtual void tick(Clock::time_point now, Clock::duration waited) = 0;
};

struct WaitOptions {
    Idling idling = Idling::kAdaptive;
    std::chrono::milliseconds stall{60'000};  // 0: never report.
    std::string stall_advice;                 // Follows each report.
    StallObserver* observer = nullptr;
    bool for_mpi = false;
    int ranks_per_cpu = 1;
};

}  // namespace berth::transport
