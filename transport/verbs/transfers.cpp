#include "transport/verbs/transfers.hpp"

namespace berth::transport::verbs {
namespace {

// The words of MessageRequest::scratch.
constexpr size_t kAnnouncedId = 0;
constexpr size_t kUnmoved = 1;  // Bytes. A send learns them from its first pull.
constexpr size_t kPulled = 2;   // Bytes that have been asked for.

void withdraw(Queue<MessageRequest>& queue, const MessageRequest& request) {
    queue.take_first([&](const MessageRequest& each) { return &each == &request; });
}

}  // namespace

void Transfers::announce(Peer& peer, MessageRequest& send) {
    send.scratch = {next_id_++, 0, 0};
    peer.transfers.announced.push(send);
    const Announcement announcement{send.tag, send.size, send.scratch[kAnnouncedId]};
    outbox_.queue(peer, kMessages, send.extras.bare() ? Type::kAnnounce : Type::kAnnounceWith,
                  bytes_of(announcement), {}, send.extras);
}

void Transfers::fetch(Peer& peer, MessageRequest& receive, uint64_t id) {
    receive.scratch = {id, receive.wanted(), 0};
    if (receive.wanted() == 0) {
        outbox_.queue(peer, kControl, Type::kPull, bytes_of(Pull{.id = id}));
        return receive.finish_receive();
    }
    peer.transfers.receives.push(receive);
    // In advance, so that the first large message already has a connection.
    if (receive.wanted() >= tuning_.rdma_bytes) count_as_traffic(peer, receive.wanted());
}

void Transfers::count_as_traffic(Peer& peer, size_t bytes) {
    connections_.count(peer, std::min(bytes, tuning_.written_chunk_bytes) / peer.room);
}

void Transfers::pull(Peer& peer) {
    TransferState& state = peer.transfers;
    for (uint32_t slot = 0; slot < kSlots && !state.receives.empty(); ++slot) {
        if (state.incoming[slot].request != nullptr) continue;
        MessageRequest& receive = *state.receives.front();
        if (!pull_chunk(peer, receive, slot)) return;
        if (receive.scratch[kPulled] == receive.wanted()) state.receives.pop();
    }
}

// False if waiting for this peer's answer may still let the chunk come by RDMA.
bool Transfers::pull_chunk(Peer& peer, MessageRequest& receive, uint32_t slot) {
    const size_t offset = receive.scratch[kPulled];
    const size_t rest = receive.wanted() - offset;
    size_t length = std::min(rest, tuning_.streamed_chunk_bytes);
    std::optional<Fabric::Region> region;

    const Phase phase = peer.connection.phase;
    if (rest >= tuning_.rdma_bytes) {
        if (phase == Phase::kOffered || phase == Phase::kJoining) return false;
        if (phase == Phase::kOpen) {
            const size_t written = std::min(rest, tuning_.written_chunk_bytes);
            region = fabric_.expose({receive.data + offset, written});
            if (region) length = written;
            const auto registered = [](const Chunk& chunk) { return chunk.region >= 0; };
            if (!region && std::ranges::any_of(peer.transfers.incoming, registered)) return false;
        }
    }

    peer.transfers.incoming[slot] = {&receive, offset, length, region ? region->id : -1};
    receive.scratch[kPulled] += length;
    const Pull pull{.id = receive.scratch[kAnnouncedId],
                    .total = receive.wanted(),
                    .offset = offset,
                    .length = static_cast<uint32_t>(length),
                    .slot = slot,
                    .target = region ? region->target : Target{}};
    outbox_.queue(peer, kControl, Type::kPull, bytes_of(pull));
    return true;
}

void Transfers::take_pull(Peer& peer, Bytes body) {
    const auto pull = take<Pull>(body);
    if (!pull || pull->slot >= kSlots) return;
    TransferState& state = peer.transfers;
    MessageRequest* send = state.announced.front();
    while (send != nullptr && send->scratch[kAnnouncedId] != pull->id) send = send->next;
    if (send == nullptr || pull->total > send->size || pull->offset != send->scratch[kPulled] ||
        pull->offset + pull->length > pull->total) {
        return;
    }

    if (pull->total == 0) {
        withdraw(state.announced, *send);
        return send->finish_send();
    }
    Chunk& chunk = state.outgoing[pull->slot];
    if (chunk.request != nullptr || pull->length == 0) return;
    if (pull->offset == 0) send->scratch[kUnmoved] = pull->total;
    send->scratch[kPulled] += pull->length;
    chunk = {.request = send, .offset = pull->offset, .left = pull->length, .target = pull->target};
}

void Transfers::send(Peer& peer, uint32_t slot) {
    Chunk& chunk = peer.transfers.outgoing[slot];
    if (chunk.writing) return;
    if (chunk.target.address != 0 && peer.connection.phase == Phase::kOpen) {
        const Bytes source{chunk.request->data + chunk.offset, chunk.left};
        chunk.writing = fabric_.write(peer.connection.link->id, source, chunk.target, slot);
        // The other chunk's write will soon give back what it has registered.
        if (!chunk.writing && peer.transfers.writing()) return;
    }
    chunk.target = {};

    while (!chunk.writing && chunk.request != nullptr && outbox_.has_room(peer, kControl)) {
        const size_t length = std::min(chunk.left, peer.room - sizeof(Piece));
        outbox_.queue(peer, kControl, Type::kData, bytes_of(Piece{slot}),
                      {chunk.request->data + chunk.offset, length});
        outbox_.flush(peer, kControl);
        connections_.count(peer, 1);
        sent(peer, chunk, length);
    }
}

void Transfers::on_written(Peer& peer, uint32_t slot) {
    Chunk& chunk = peer.transfers.outgoing.at(slot);
    outbox_.queue(peer, kControl, Type::kWritten, bytes_of(Piece{slot}));
    count_as_traffic(peer, chunk.left);
    sent(peer, chunk, chunk.left);
}

void Transfers::on_broken(Peer& peer) {
    for (Chunk& chunk : peer.transfers.outgoing) {
        chunk.writing = false;
        chunk.target = {};
    }
}

void Transfers::sent(Peer& peer, Chunk& chunk, size_t bytes) {
    MessageRequest& send = *chunk.request;
    chunk.offset += bytes;
    chunk.left -= bytes;
    if (chunk.left == 0) chunk = {};
    send.scratch[kUnmoved] -= bytes;
    if (send.scratch[kUnmoved] != 0) return;
    withdraw(peer.transfers.announced, send);
    send.finish_send();
}

void Transfers::take_data(Peer& peer, Bytes body) {
    const auto piece = take<Piece>(body);
    if (!piece || piece->slot >= kSlots) return;
    Chunk& chunk = peer.transfers.incoming[piece->slot];
    if (chunk.request == nullptr || body.size() > chunk.left) return;
    std::memcpy(chunk.request->data + chunk.offset, body.data(), body.size());
    connections_.count(peer, 1);
    received(chunk, body.size());
}

void Transfers::take_written(Peer& peer, Bytes body) {
    const auto piece = take<Piece>(body);
    if (!piece || piece->slot >= kSlots) return;
    Chunk& chunk = peer.transfers.incoming[piece->slot];
    if (chunk.region < 0) return;
    count_as_traffic(peer, chunk.left);
    received(chunk, chunk.left);
}

void Transfers::received(Chunk& chunk, size_t bytes) {
    MessageRequest& receive = *chunk.request;
    chunk.offset += bytes;
    chunk.left -= bytes;
    if (chunk.left == 0) {
        if (chunk.region >= 0) fabric_.revoke(chunk.region);
        chunk = {};
    }
    receive.scratch[kUnmoved] -= bytes;
    if (receive.scratch[kUnmoved] == 0) receive.finish_receive();
}

void Transfers::abandon(Peer& peer) {
    TransferState& state = peer.transfers;
    // A receive may be in the queue and in both slots, and must be failed only once.
    for (const Chunk& chunk : state.incoming) {
        if (chunk.request == nullptr) continue;
        if (chunk.region >= 0) fabric_.revoke(chunk.region);
        withdraw(state.receives, *chunk.request);
        state.receives.push(*chunk.request);
    }
    state.incoming = state.outgoing = {};
    while (MessageRequest* receive = state.receives.pop()) receive->fail(Code::kPeerDead);
    while (MessageRequest* send = state.announced.pop()) send->fail(Code::kPeerDead);
}

}  // namespace berth::transport::verbs
