// All that a rank remembers of one peer. It is made at first contact, and owns nothing on the
// device unless the peer has a connection or a large message in flight.
#pragma once

#include "transport/verbs/fabric.hpp"
#include "transport/verbs/handshake.hpp"
#include "transport/verbs/inflow.hpp"
#include "transport/verbs/outflow.hpp"

namespace berth::transport::verbs {

// Chunks in flight in each direction: one moves while the next is registered.
inline constexpr uint32_t kSlots = 2;

// Kept by Messages.
struct MessageState {
    Queue<MessageRequest> sends;
    Block* assembly = nullptr;  // The first packets of a message that takes several.
    Envelope assembling{};
};

// One part of a large message, at either end.
struct Chunk {
    MessageRequest* request = nullptr;  // Null when the slot is free.
    size_t offset = 0;                  // Of what has yet to move.
    size_t left = 0;
    int region = -1;       // At the receiver.
    Target target;         // At the sender, until it has tried RDMA.
    bool writing = false;  // At the sender.
};

// Kept by Transfers.
struct TransferState {
    Queue<MessageRequest> announced;
    Queue<MessageRequest> receives;  // Those with chunks that have not been asked for.
    std::array<Chunk, kSlots> incoming;
    std::array<Chunk, kSlots> outgoing;

    bool writing() const { return std::ranges::any_of(outgoing, &Chunk::writing); }
};

// Kept by Connections.
struct ConnectionState {
    Phase phase = Phase::kIdle;
    std::optional<Fabric::Link> link;
    uint64_t last_use = 0;  // In the rank's count of packets.
    uint64_t run = 0;       // Packets since it was last stale.
    uint64_t pause = 0;     // Packets to go before the next attempt.
    uint8_t refusals = 0;   // Attempts in a row that came to nothing.
};

struct Peer {
    Peer(int its_rank, const Address& its_address, size_t path_mtu, const Tuning& tuning)
        : rank(its_rank),
          address(its_address),
          room(path_mtu - sizeof(Header)),
          out{Outflow(tuning), Outflow(tuning)},
          in{Inflow(tuning), Inflow(tuning)} {}

    bool owes_answer() const { return suspect || !out[kMessages].idle() || !out[kControl].idle(); }

    bool needs_timer() const {
        return owes_answer() || in[kMessages].owes_ack() || in[kControl].owes_ack();
    }

    // A handshake that is left unfinished costs nobody a message.
    bool settled() const {
        const auto matters = [](const Header& header) { return header.type != Type::kHandshake; };
        return !out[kMessages].holds(matters) && !out[kControl].holds(matters);
    }

    const int rank;
    const Address address;
    const size_t room;    // In a packet, after its header.
    uint64_t origin = 0;  // Header::job and Header::source, in packets to it.

    std::array<Outflow, kChannels.size()> out;
    std::array<Inflow, kChannels.size()> in;
    MessageState messages;
    TransferState transfers;
    ConnectionState connection;

    bool dead = false;
    bool suspect = false;  // Its connection broke, and its program has not answered since.
    // Kept by Silences.
    Time checked_at = kNever;
    Time silent_for{};

    bool ready = false;  // It is in the engine's list of peers to serve,
    bool timed = false;  // and in its list of those with a timer.
};

}  // namespace berth::transport::verbs
