#include "transport/verbs/port_health.hpp"

#include <fmt/format.h>

namespace berth::transport::verbs {

PortHealth::PortHealth(const std::string& device, int port, std::chrono::seconds grace)
    : subject_(fmt::format("this rank's own port, port {} of {},", port, device)),
      port_(port),
      grace_(grace) {}

void PortHealth::take(const ibv_async_event& event, Time now) {
    switch (event.event_type) {
        case IBV_EVENT_PORT_ERR:
            if (event.element.port_num == port_ && !down()) down_since_ = now;
            break;
        case IBV_EVENT_PORT_ACTIVE:
            if (event.element.port_num != port_) break;
            down_since_ = kNever;
            take_send();
            break;
        case IBV_EVENT_DEVICE_FATAL:
            fail("the device reports a fatal error");
            break;
        case IBV_EVENT_CQ_ERR:
            fail("a completion queue is in error");
            break;
        case IBV_EVENT_SRQ_ERR:
            fail("the shared receive queue is in error");
            break;
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR:
            // A connection in error breaks at its next use, and datagrams take over.
            if (event.element.qp->qp_type == IBV_QPT_UD)
                fail("the datagram queue pair is in error");
            break;
        default:
            break;
    }
}

void PortHealth::take_arrival(Time now) {
    if (down()) down_since_ = now;
}

void PortHealth::start_grace(Time now) {
    if (send_error_ != nullptr) mute_since_ = std::min(mute_since_, now);
}

void PortHealth::fail(std::string_view what) {
    if (fatal_error_) return;
    fatal_error_ = fmt::format("{} has failed: {}; see the node's kernel log", subject_, what);
}

std::optional<std::string> PortHealth::failure(Time now, bool needed) const {
    const Time since = down() ? down_since_ : mute_since_;
    if (fatal_error_ || !needed || since == kNever || now - since < grace_) return fatal_error_;
    const auto seconds = std::chrono::floor<std::chrono::seconds>(now - since).count();
    const std::string state =
        down() ? fmt::format("been down for {} s", seconds)
               : fmt::format("failed every send for {} s ({})", seconds, send_error_);
    return fmt::format("{} has {}; check its link, or raise BERTH_VERBS_PORT_GRACE", subject_,
                       state);
}

}  // namespace berth::transport::verbs
