// Decides which peers have a connection, and carries out the handshake's steps.
//
// A busy peer gets one while there is room, and takes over the connection of a stale one when
// there is not. Busy and stale are measured in packets, not in time, so a rank with more busy peers
// than connections keeps those that it has. Nothing ever waits for a connection to become free.
#pragma once

#include <vector>

#include "transport/verbs/outbox.hpp"

namespace berth::transport::verbs {

class Connections {
  public:
    Connections(size_t most, const Tuning& tuning, Fabric& fabric, Outbox& outbox);

    // Counts traffic to or from the peer.
    void count(Peer& peer, uint64_t packets) {
        ConnectionState& state = peer.connection;
        state.run = (stale(peer) ? 0 : state.run) + packets;
        state.pause -= std::min(state.pause, packets);
        state.last_use = packets_ += packets;
    }

    // Starts or finishes what is due for the peer. Returns another peer, if this one's need has
    // evicted it and so given it something to send.
    Peer* advance(Peer& peer) {
        return peer.connection.phase == Phase::kOpen ? nullptr : advance_unopened(peer);
    }

    void take(Peer& peer, const HandshakeMessage& message);
    void on_broken(Peer& peer) { apply(peer, Event::kEnd); }
    void tick(Time now);
    // Destroys the peer's end without a word.
    void abandon(Peer& peer);

    size_t size() const { return linked_.size(); }
    uint64_t evictions() const { return evictions_; }

  private:
    bool stale(const Peer& peer) const {
        return packets_ - peer.connection.last_use >= tuning_.stale_packets;
    }

    Peer* advance_unopened(Peer& peer);
    Peer* evict();
    bool create_link(Peer& peer);
    void destroy_link(Peer& peer);
    void apply(Peer& peer, Event event);

    const size_t most_;
    const Tuning& tuning_;
    Fabric& fabric_;
    Outbox& outbox_;
    std::vector<Peer*> linked_;
    size_t limit_;  // Below `most_` after a refusal.
    Time refused_at_ = kNever;
    uint64_t packets_ = 0;
    uint64_t evictions_ = 0;
};

}  // namespace berth::transport::verbs
