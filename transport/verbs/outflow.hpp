// The sending half of a reliable, ordered stream of packets. It does no I/O and reads no clock.
//
// Every packet is kept until the peer acknowledges it, whether it went as a datagram or on a
// connection, so a connection can end at any moment and lose nothing. A packet is sent again when
// the peer reports a later transmission without it, or when it is the oldest and time is up.
#pragma once

#include "transport/request.hpp"
#include "transport/verbs/pool.hpp"
#include "transport/verbs/tuning.hpp"

namespace berth::transport::verbs {

class Outflow {
  public:
    explicit Outflow(const Tuning& tuning)
        : tuning_(tuning),
          next_(tuning.first_sequence),
          stamp_(tuning.first_sequence),
          window_(tuning.first_window) {}

    void push(Block& packet) {
        packet.header().sequence = next_++;
        unsent_.push(packet);
    }

    bool all_sent() const { return unsent_.empty(); }
    bool idle() const { return unsent_.empty() && sent_.empty(); }
    bool has_room() const { return unsent_.empty() && in_flight_ < window_; }
    bool has_work() const { return any_lost_ || (!unsent_.empty() && in_flight_ < window_); }

    // Hands what is due to `transmit(packet, again)`. False as soon as that returns false.
    template <class Transmit>
    bool flush(Transmit transmit) {
        const auto attempt = [&](Block& packet, bool again) {
            packet.header().stamp = ++stamp_;
            packet.header().urgent = again || in_flight_ + 1 >= window_;
            return transmit(packet, again);
        };
        for (Block* packet = sent_.front(); any_lost_ && packet != nullptr; packet = packet->next) {
            if (packet->lost && !attempt(*packet, true)) return false;
            packet->lost = false;
        }
        any_lost_ = false;
        while (!unsent_.empty() && in_flight_ < window_) {
            if (!attempt(*unsent_.front(), false)) return false;
            sent_.push(*unsent_.pop());
            ++in_flight_;
        }
        return true;
    }

    // The peer has taken everything before `acked`. Says whether that answers a time-out.
    bool acknowledge(uint32_t acked, Pool& pool) {
        const bool timed_out = timeouts_ != 0;
        while (!sent_.empty() && before(sent_.front()->header().sequence, acked)) {
            pool.give_back(*sent_.pop());
            --in_flight_;
            window_ = std::min(window_ + 1, tuning_.most_window);
            timeouts_ = 0;
            waiting_since_ = kNever;
        }
        return timed_out && timeouts_ == 0;
    }

    // Follows acknowledge() with the same `acked`.
    void take_report(uint32_t acked, const Report& report);

    // When the oldest packet's time is up. The wait starts at the first call after any progress.
    Time due(Time now);
    // Has the oldest packet sent again, and doubles the wait.
    void time_out(Time now);

    template <class Predicate>
    bool holds(Predicate wanted) const {
        for (const Queue<Block>* queue : {&sent_, &unsent_}) {
            for (Block* packet = queue->front(); packet != nullptr; packet = packet->next) {
                if (wanted(packet->header())) return true;
            }
        }
        return false;
    }

    void clear(Pool& pool);

  private:
    void narrow() { window_ = std::max(window_ / 2, tuning_.least_window); }

    const Tuning& tuning_;
    Queue<Block> sent_;
    Queue<Block> unsent_;
    Time waiting_since_ = kNever;  // The first tick after the last progress.
    uint32_t next_;
    uint32_t stamp_;
    uint32_t window_;
    uint32_t in_flight_ = 0;
    uint8_t timeouts_ = 0;
    bool any_lost_ = false;
};

}  // namespace berth::transport::verbs
