// Moves the messages that wait for their receive, a chunk at a time.
//
// The receiver pulls each chunk, and offers registered memory for it if a connection is open. The
// sender writes there by RDMA if it can. Whatever stands in the way (no connection, no memory to
// register, a connection that breaks), the chunk comes as packets instead.
#pragma once

#include "transport/verbs/connections.hpp"

namespace berth::transport::verbs {

class Transfers {
  public:
    Transfers(const Tuning& tuning, Fabric& fabric, Outbox& outbox, Connections& connections)
        : tuning_(tuning), fabric_(fabric), outbox_(outbox), connections_(connections) {}

    // Takes over a send, and queues its announcement.
    void announce(Peer& peer, MessageRequest& send);
    // Takes over a receive that has matched announcement `id`.
    void fetch(Peer& peer, MessageRequest& receive, uint64_t id);

    // The control channel's next packet. One that makes no sense is ignored.
    void take_pull(Peer& peer, Bytes body);
    void take_data(Peer& peer, Bytes body);
    void take_written(Peer& peer, Bytes body);

    void on_written(Peer& peer, uint32_t slot);
    static void on_broken(Peer& peer);

    // Asks for chunks and sends them, as far as there is room.
    void pump(Peer& peer) {
        TransferState& state = peer.transfers;
        if (!state.receives.empty()) pull(peer);
        for (uint32_t slot = 0; slot < kSlots; ++slot) {
            if (state.outgoing[slot].request != nullptr) send(peer, slot);
        }
    }

    // Fails the peer's transfers. Its connection must have been destroyed.
    void abandon(Peer& peer);

  private:
    void pull(Peer& peer);
    bool pull_chunk(Peer& peer, MessageRequest& receive, uint32_t slot);
    void send(Peer& peer, uint32_t slot);
    void count_as_traffic(Peer& peer, size_t bytes);
    void received(Chunk& chunk, size_t bytes);
    static void sent(Peer& peer, Chunk& chunk, size_t bytes);

    const Tuning& tuning_;
    Fabric& fabric_;
    Outbox& outbox_;
    Connections& connections_;
    uint64_t next_id_ = 0;
};

}  // namespace berth::transport::verbs
