// Decides from a device's asynchronous events whether its port has failed. It does no I/O and reads
// no clock.
//
// A fatal event is a failure at once. A port that is down is one only after its grace, and only
// while something needs it: the protocol makes up for whatever a shorter outage loses. So is a port
// on which every send fails.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>

#include "transport/verbs/tuning.hpp"

namespace berth::transport::verbs {

class PortHealth {
  public:
    PortHealth(const std::string& device, int port, std::chrono::seconds grace);

    // The event must not have been acknowledged yet, since it may point at a queue pair.
    void take(const ibv_async_event& event, Time now);
    // RoCE can carry packets within a port that is down, and so each starts the grace afresh.
    void take_arrival(Time now);
    // How the latest send fared. Completions come with no time, so start_grace() must follow.
    void take_send() {
        send_error_ = nullptr;
        mute_since_ = kNever;
    }
    void take_failed_send(const char* status) { send_error_ = status; }
    void start_grace(Time now);
    // For a fatal error that is learnt in some other way. The first one stands.
    void fail(std::string_view what);

    bool down() const { return down_since_ != kNever; }
    // What to tell the user, if the port has failed.
    std::optional<std::string> failure(Time now, bool needed) const;
    const std::optional<std::string>& fatal_error() const { return fatal_error_; }

  private:
    const std::string subject_;
    const int port_;
    const std::chrono::seconds grace_;
    Time down_since_ = kNever;
    Time mute_since_ = kNever;
    const char* send_error_ = nullptr;
    std::optional<std::string> fatal_error_;
};

}  // namespace berth::transport::verbs
