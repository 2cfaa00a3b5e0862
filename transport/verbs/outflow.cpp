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

Time Outflow::tick(Time now, size_t crowd) {
    if (sent_.empty()) return kNever;
    if (waiting_since_ == kNever) waiting_since_ = now;

    // Silence from hundreds of peers means that they are slow, as on shared CPUs, and a storm of
    // retransmissions would slow them further.
    const auto patience = [&] {
        const auto peers = static_cast<int64_t>(crowd);
        const Time longest = std::max(tuning_.longest_patience, tuning_.first_patience * peers);
        return std::min(tuning_.first_patience * ((1 + peers / 4) << timeouts_), longest);
    };
    if (now - waiting_since_ >= patience()) {
        // Even if it has arrived: the answer to it replaces an acknowledgement that was lost.
        sent_.front()->lost = any_lost_ = true;
        waiting_since_ = now;
        if (timeouts_ < 16) ++timeouts_;
        narrow();
    }
    return waiting_since_ + patience();
}

void Outflow::clear(Pool& pool) {
    while (Block* packet = sent_.pop()) pool.give_back(*packet);
    while (Block* packet = unsent_.pop()) pool.give_back(*packet);
    in_flight_ = 0;
    any_lost_ = false;
}

}  // namespace berth::transport::verbs
