// The receiving half of a reliable, ordered stream of packets: it drops duplicates, holds packets
// that came early, and decides when to report. It does no I/O and reads no clock.
#pragma once

#include "transport/verbs/pool.hpp"
#include "transport/verbs/tuning.hpp"

namespace berth::transport::verbs {

class Inflow {
  public:
    explicit Inflow(const Tuning& tuning)
        : tuning_(tuning), next_(tuning.first_sequence), newest_stamp_(tuning.first_sequence) {}

    // Passes `packet` to `consume` if its turn has come. If that returns false, or the packet is
    // early, a copy is held for drain().
    template <class Consume>
    void accept(const Header& header, Bytes packet, Pool& pool, Consume consume) {
        const uint32_t place = header.sequence - next_;
        if (place >= 64 || ((held_bits_ >> place) & 1) != 0) {
            report_due_ = true;
        } else if (place == 0 && consume(packet)) {
            advance();
        } else if (place == 0 || pool.taken_bytes() < tuning_.kept_bytes) {
            hold(place, packet, pool);
            report_due_ = true;
        } else {
            return;  // Without a word, or the peer would send it straight back.
        }
        if (before(newest_stamp_, header.stamp)) newest_stamp_ = header.stamp;
        if (header.urgent != 0) report_due_ = true;
    }

    // Passes on the held packets whose turn has come, until `consume` returns false. Says whether
    // it took any.
    template <class Consume>
    bool drain(Pool& pool, Consume consume) {
        const uint32_t first = next_;
        while (stalled() && consume(held_->bytes())) {
            pool.give_back(*std::exchange(held_, held_->next));
            advance();
            report_due_ = true;
        }
        return next_ != first;
    }

    // The next packet is here, and has not been consumed.
    bool stalled() const { return (held_bits_ & 1) != 0; }

    uint32_t acked() const { return next_; }
    Report report() const { return {held_bits_, newest_stamp_}; }
    bool report_due() const { return report_due_; }
    bool owes_ack() const { return unacked_ != 0; }

    // acked() has gone out in a packet's header, or in a report.
    void ack_sent() {
        unacked_ = 0;
        aged_ = false;
    }
    void report_sent() {
        ack_sent();
        report_due_ = false;
    }

    // An acknowledgement waits from one tick to the next for a packet to ride on.
    void tick() {
        if (owes_ack() && std::exchange(aged_, true)) report_due_ = true;
    }
    void flush_acks() { report_due_ |= owes_ack(); }

    void clear(Pool& pool) {
        while (held_ != nullptr) pool.give_back(*std::exchange(held_, held_->next));
        held_bits_ = 0;
        report_sent();
    }

  private:
    void advance() {
        ++next_;
        held_bits_ >>= 1;
        if (++unacked_ >= tuning_.most_window / 4) report_due_ = true;
    }

    void hold(uint32_t place, Bytes packet, Pool& pool) {
        Block** link = &held_;
        while (*link != nullptr && (*link)->header().sequence - next_ < place) {
            link = &(*link)->next;
        }
        Block& copy = pool.take(packet.size());
        copy.append(packet);
        copy.next = std::exchange(*link, &copy);
        held_bits_ |= uint64_t{1} << place;
    }

    const Tuning& tuning_;
    Block* held_ = nullptr;  // In order.
    uint64_t held_bits_ = 0;
    uint32_t next_;
    uint32_t newest_stamp_;
    uint32_t unacked_ = 0;
    bool aged_ = false;
    bool report_due_ = false;
};

}  // namespace berth::transport::verbs
