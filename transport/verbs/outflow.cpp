#include "transport/verbs/outflow.hpp"

namespace berth::transport::verbs {

void Outflow::take_report(uint32_t acked, const Report& report) {
    const auto newest = static_cast<uint32_t>(report.stamp);
    bool news = false;
    for (Block* packet = sent_.front(); packet != nullptr; packet = packet->next) {
        const uint32_t place = packet->header().sequence - acked;
        if (place < 64 && ((report.held >> place) & 1) != 0) packet->arrived = true;
        if (packet->arrived || packet->lost || !before(packet->header().stamp, newest)) continue;
        packet->lost = news = true;
    }
    if (!news) return;
    any_lost_ = true;
    narrow();
}

Time Outflow::due(Time now) {
    if (sent_.empty()) return kNever;
    if (waiting_since_ == kNever) waiting_since_ = now;
    return waiting_since_ +
           std::min(tuning_.first_timeout * (1 << timeouts_), tuning_.longest_timeout);
}

void Outflow::time_out(Time now) {
    // Even if it has arrived: the answer to it replaces an acknowledgement that was lost.
    sent_.front()->lost = any_lost_ = true;
    waiting_since_ = now;
    if (timeouts_ < 16) ++timeouts_;
    narrow();
}

void Outflow::clear(Pool& pool) {
    while (Block* packet = sent_.pop()) pool.give_back(*packet);
    while (Block* packet = unsent_.pop()) pool.give_back(*packet);
    in_flight_ = 0;
    any_lost_ = false;
}

}  // namespace berth::transport::verbs
