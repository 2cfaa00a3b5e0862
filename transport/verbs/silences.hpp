// Measures how long peers leave this rank unanswered, and so how long a suspect may. It does no I/O
// and reads no clock.
//
// An answer needs a CPU and a free buffer at the peer, and no fixed time covers the wait for those
// on a crowded node. The silences that did end show how long that wait is now, in this job.
#pragma once

#include "transport/verbs/peer.hpp"

namespace berth::transport::verbs {

class Silences {
  public:
    explicit Silences(const Tuning& tuning) : tuning_(tuning) {}

    // Comes before each round of count().
    void tick(Time now) {
        if (now < forget_at_) return;
        earlier_ = now < forget_at_ + tuning_.silence_memory ? latest_ : Time::zero();
        latest_ = {};
        forget_at_ = now + tuning_.silence_memory;
    }

    // The peer still owes an answer.
    void count(Peer& peer, Time now) const {
        // While this rank was away or had no CPU, it neither asked again nor could hear the answer.
        const Time since_last = now - std::min(now, std::exchange(peer.checked_at, now));
        peer.silent_for += std::min(since_last, tuning_.longest_timeout);
    }

    // The silence so far says nothing about the peer.
    static void excuse(Peer& peer) {
        peer.checked_at = kNever;
        peer.silent_for = {};
    }

    // A packet of the peer's has arrived. A bare header is its retransmit thread's, which cannot
    // close a broken connection. The peer then stays a suspect, so that a later death is found.
    void end(Peer& peer, Bytes packet) {
        latest_ = std::max(latest_, peer.silent_for);
        if (packet.size() > sizeof(Header)) peer.suspect = false;
        excuse(peer);
    }

    // How long a suspect may be silent.
    Time grace() const {
        const Time scaled = std::max(latest_, earlier_) * tuning_.grace_factor;
        return std::max(tuning_.grace, std::min(scaled, tuning_.longest_grace));
    }

  private:
    const Tuning& tuning_;
    // The longest that ended in this span of `silence_memory`, and in the one before.
    Time latest_{};
    Time earlier_{};
    Time forget_at_{};
};

}  // namespace berth::transport::verbs
