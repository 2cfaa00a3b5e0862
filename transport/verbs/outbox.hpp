// Makes packets, and chooses the way that each leaves: the peer's connection when it is open and
// has room, or else a datagram.
#pragma once

#include "transport/verbs/peer.hpp"

namespace berth::transport::verbs {

class Outbox {
  public:
    Outbox(const Tuning& tuning, Pool& pool, Fabric& fabric)
        : tuning_(tuning), pool_(pool), fabric_(fabric) {}

    // Whether a packet of a user's bytes may be queued now. Those of the protocol itself are few,
    // and always may.
    bool has_room(const Peer& peer, Channel channel) const {
        return peer.out[channel].has_room() && (!short_of_memory() || peer.out[channel].idle());
    }

    void queue(Peer& peer, Channel channel, Type type, Bytes body, Bytes data = {},
               const Extras& extras = {}) {
        const Bytes first = extras.bare() ? Bytes{} : bytes_of(extras);
        Block& packet = pool_.take(sizeof(Header) + first.size() + body.size() + data.size());
        packet.append(bytes_of(header(peer, channel, type)));
        packet.append(first);
        packet.append(body);
        packet.append(data);
        peer.out[channel].push(packet);
    }

    // Sends what is due, as far as the window allows. False if the device had no room.
    bool flush(Peer& peer, Channel channel) {
        return peer.out[channel].flush([&](Block& packet, bool again) {
            packet.header().acked = peer.in[channel].acked();
            if (short_of_memory()) packet.header().urgent = 1;
            // A connection that has let a packet down once is not trusted with it again.
            if (!transmit(peer, packet.bytes(), !again)) return false;
            peer.in[channel].ack_sent();
            if (again) ++retransmissions_;
            return true;
        });
    }

    // False if the device had no room.
    bool report(Peer& peer, Channel channel) {
        struct {
            Header header;
            Report report;
        } packet{header(peer, channel, Type::kReport), peer.in[channel].report()};
        packet.header.acked = peer.in[channel].acked();
        if (!transmit(peer, bytes_of(packet), true)) return false;
        peer.in[channel].report_sent();
        return true;
    }

    // A report with no body, which tells the peer that this rank's program has not seen its packet.
    void show_life(const Peer& peer) {
        Header sign = header(peer, kControl, Type::kReport);
        sign.acked = peer.in[kControl].acked();
        transmit(peer, bytes_of(sign), false);
    }

    void say_goodbye(const Peer& peer) {
        const Header goodbye = header(peer, kControl, Type::kGoodbye);
        transmit(peer, bytes_of(goodbye), false);
    }

    uint64_t transmissions() const { return transmissions_; }
    uint64_t retransmissions() const { return retransmissions_; }

  private:
    bool short_of_memory() const { return pool_.taken_bytes() >= tuning_.kept_bytes; }

    static Header header(const Peer& peer, Channel channel, Type type) {
        return {.job = static_cast<uint32_t>(peer.origin),
                .source = static_cast<int32_t>(peer.origin >> 32),
                .version = kWireVersion,
                .type = type,
                .channel = channel};
    }

    bool transmit(const Peer& peer, Bytes packet, bool prefer_connection) {
        const ConnectionState& connection = peer.connection;
        const bool sent = (prefer_connection && connection.phase == Phase::kOpen &&
                           fabric_.send_connected(connection.link->id, packet)) ||
                          fabric_.send_datagram(peer.address, packet);
        if (sent) ++transmissions_;
        return sent;
    }

    const Tuning& tuning_;
    Pool& pool_;
    Fabric& fabric_;
    uint64_t transmissions_ = 0;
    uint64_t retransmissions_ = 0;
};

}  // namespace berth::transport::verbs
