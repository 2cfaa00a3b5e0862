// Opening and closing an endpoint together with the job's other ranks.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "runtime/job.hpp"
#include "runtime/roster.hpp"
#include "transport/barrier.hpp"
#include "transport/endpoint.hpp"

namespace berth::runtime {

class Session {
  public:
    // `serial` counts the endpoints that this process has tried to open, as every rank does.
    Session(Job& job, uint64_t serial);

    FaultOr<> open();
    // Waits until no rank needs anything more of this one.
    FaultOr<> close();
    // In place of close(), for a rank that is giving up.
    void abandon();

    transport::RankEndpoint& endpoint() { return endpoint_; }
    const transport::RankEndpoint& endpoint() const { return endpoint_; }
    transport::Barrier& barrier() { return *barrier_; }
    const std::string& transports() const { return transports_; }

  private:
    bool await_closing(const std::function<bool()>& reached, int fd = -1);
    FaultOr<> pass_closing_fence();
    FaultOr<> pass_closing_tokens();

    Job& job_;
    uint64_t serial_;
    transport::RankEndpoint endpoint_;
    std::unique_ptr<transport::Barrier> barrier_;
    std::string transports_;
    bool networked_ = false;
    bool closes_by_tokens_ = false;
};

}  // namespace berth::runtime
