// What the C entry points share: the handles' insides, and the way a failure is reported.
#pragma once

#include <berth.h>

#include <atomic>
#include <new>

#include "runtime/alone/alone.hpp"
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

[[gnu::cold]] berth_status refuse_peer(const transport::RankEndpoint& endpoint, int peer);
[[gnu::cold]] berth_status refuse_more_requests();
// For a request that has failed.
[[gnu::cold]] berth_status explain(const transport::RankEndpoint& endpoint,
                                   const transport::MessageRequest& request);

// The tag as its user gave it.
inline uint64_t users_tag(uint64_t tag, const transport::Extras& extras) {
    return tag | (extras.lane & transport::lanes::kHighTag) *
                     (transport::kInternalTag / transport::lanes::kHighTag);
}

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

// It has either a session, in a job, or `alone`.
struct berth_endpoint {
    berth::transport::RankEndpoint* inner = nullptr;
    std::optional<berth::runtime::JobUse> use;
    std::unique_ptr<berth::runtime::Session> session;
    std::unique_ptr<berth::runtime::Alone> alone;
};
