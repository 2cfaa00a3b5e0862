// What the C entry points share: the handles' insides, and the way a failure is reported.
#pragma once

#include <berth.h>

#include <atomic>
#include <new>

#include "runtime/session.hpp"

struct berth_job {
    berth::runtime::Job job;
    berth_grant grant{};
    std::atomic<int> open_handles = 0;
};

namespace berth::runtime {

// Keeps the job from being finalized while a handle is open.
class JobUse {
  public:
    explicit JobUse(berth_job& job) : job_(job) { ++job_.open_handles; }
    JobUse(const JobUse&) = delete;
    JobUse& operator=(const JobUse&) = delete;
    ~JobUse() { --job_.open_handles; }

  private:
    berth_job& job_;
};

// These set the calling thread's last error, and return its status.
[[gnu::cold]] berth_status report(Fault fault) noexcept;
[[gnu::cold]] berth_status report(Code code, const char* message) noexcept;
[[gnu::cold]] berth_status report_exception() noexcept;

inline berth_status status_of(const FaultOr<>& outcome) {
    return outcome ? BERTH_OK : report(outcome.error());
}

// No exception crosses the C boundary.
template <class Body>
[[gnu::always_inline]] inline berth_status guarded(Body body) noexcept {
    try {
        return body();
    } catch (...) {
        return report_exception();
    }
}

}  // namespace berth::runtime

struct berth_endpoint {
    berth_endpoint(berth_job& job, uint64_t serial) : use(job), session(job.job, serial) {}

    berth::runtime::JobUse use;
    berth::runtime::Session session;
};
