#include "transport/verbs/engine.hpp"

#include "transport/missing.hpp"

namespace berth::transport::verbs {
namespace {

// Room for the header and the largest body.
constexpr size_t kSmallestMtu = sizeof(Header) + sizeof(Pull);

// In place of a packet's source. Only the program's own thread may look a new one up.
constexpr int kStranger = -1;
constexpr int kUndecided = -2;

}  // namespace

Engine::Engine(const Wiring& wiring, const Tuning& tuning, Fabric& fabric, const Address& self,
               size_t most_connections)
    : wiring_(wiring),
      tuning_(tuning),
      self_(self),
      fabric_(fabric),
      outbox_(tuning_, pool_, fabric),
      connections_(most_connections, tuning_, fabric, outbox_),
      transfers_(tuning_, fabric, outbox_, connections_),
      messages_(tuning_, pool_, outbox_, connections_, transfers_, wiring.inbox, *this) {}

std::string Engine::address() const {
    return encode(self_);
}

Peer* Engine::find(int rank) {
    if (latest_ != nullptr && latest_->rank == rank) return latest_;
    const auto found = peers_.find(rank);
    if (found == peers_.end()) return nullptr;
    return latest_ = &found->second;
}

FaultOr<Peer*> Engine::meet(int rank) {
    if (Peer* known = find(rank)) return known;
    const auto published = wiring_.peers.address_of(rank, Kind::kVerbs);
    if (!published) return pass_on(published);
    const auto address = decode<Address>(*published);
    if (!address || address->version != kWireVersion || address->mtu < kSmallestMtu) {
        return fault(Code::kUnreachable, "rank {} has another version of libberth", rank);
    }
    if ((address->lid == 0) != (self_.lid == 0)) {
        return fault(Code::kUnreachable, "only one of ranks {} and {} is on InfiniBand",
                     wiring_.rank, rank);
    }
    const size_t mtu = std::min(address->mtu, self_.mtu);
    Peer& peer = peers_.try_emplace(rank, rank, *address, mtu, tuning_).first->second;
    if (wiring_.introductions == nullptr) {
        peer.origin = uint64_t{static_cast<uint32_t>(wiring_.rank)} << 32 |
                      static_cast<uint32_t>(wiring_.job_id);
    } else {
        peer.origin = wiring_.introductions->key_with(rank);
        ranks_by_key_[peer.origin] = rank;
    }
    return &peer;
}

FaultOr<Peer*> Engine::contact(int rank) {
    if (Peer* known = find(rank)) return known;
    auto peer = meet(rank);
    if (peer && wiring_.introductions != nullptr) {
        const std::string greeting = wiring_.introductions->greeting_for(rank);
        outbox_.queue(**peer, kMessages, Type::kGreeting, std::as_bytes(std::span(greeting)));
    }
    return peer;
}

int Engine::source_of(const Header& header, Bytes body) {
    if (wiring_.introductions == nullptr) {
        const bool ours = header.job == static_cast<uint32_t>(wiring_.job_id) &&
                          header.source >= 0 && header.source < wiring_.size &&
                          header.source != wiring_.rank;
        return ours ? header.source : kStranger;
    }
    const uint64_t key = uint64_t{static_cast<uint32_t>(header.source)} << 32 | header.job;
    if (const auto known = ranks_by_key_.find(key); known != ranks_by_key_.end())
        return known->second;
    if (in_retransmit_thread_) return kUndecided;
    if (header.type == Type::kGreeting) wiring_.introductions->admit(body, Kind::kVerbs);
    return wiring_.introductions->peer_with_key(key, Kind::kVerbs).value_or(kStranger);
}

void Engine::send(MessageRequest& request) {
    if (!failure_.empty()) {
        wiring_.peers.report_dead(request.peer, failure_);
        return request.fail(Code::kPeerDead);
    }
    const auto peer = contact(request.peer);
    if (!peer) return request.fail(peer.error().code);
    Messages::queue(**peer, request);
    in_progress_ = true;
    serve(**peer);
    in_progress_ = false;
}

bool Engine::try_send(int rank, uint64_t tag, const Extras& extras, Bytes bytes) {
    const auto peer = contact(rank);
    if (!failure_.empty() || !peer) {
        wiring_.peers.report_dead(rank, peer ? failure_ : peer.error().message);
        return false;
    }
    MessageRequest send{.tag = tag,
                        .data = const_cast<std::byte*>(bytes.data()),
                        .size = bytes.size(),
                        .extras = extras};
    const bool sent = messages_.send_at_once(**peer, send);
    in_progress_ = true;
    serve(**peer);
    in_progress_ = false;
    return sent;
}

void Engine::fetch(MessageRequest& receive, uint64_t cookie) {
    Peer& peer = *find(receive.peer);
    transfers_.fetch(peer, receive, cookie);
    // The inbox is in the middle of a call, so nothing may be delivered to it from here.
    if (!in_progress_) {
        if (Peer* evicted = connections_.advance(peer)) wake(*evicted);
        transfers_.pump(peer);
        outbox_.flush(peer, kControl);
        start_timer(peer);
    }
    wake(peer);
}

bool Engine::progress() {
    in_progress_ = true;
    bool worked = !postponed_.empty();
    while (Block* packet = postponed_.pop()) {
        on_packet(packet->bytes());
        pool_.give_back(*packet);
    }
    worked |= fabric_.poll(*this);
    if (!ready_.empty()) worked |= serve_ready();
    in_progress_ = false;
    return worked;
}

void Engine::on_packet(Bytes packet) {
    Bytes body = packet;
    auto header = take<Header>(body);
    if (!header || header->version != kWireVersion || header->channel >= kChannels.size() ||
        packet.size() > self_.mtu) {
        return;
    }
    header->source = source_of(*header, body);
    if (header->source == kStranger) return;
    if (in_retransmit_thread_) return postpone(*header, packet);
    const auto met = meet(header->source);
    if (!met || (*met)->dead) return;
    Peer& peer = **met;
    if (header->type == Type::kGoodbye) return wiring_.peers.report_closed(peer.rank);
    silences_.end(peer, packet);

    const Channel channel = header->channel;
    take_acknowledgements(peer, *header, body);
    if (header->type != Type::kReport) {
        peer.in[channel].accept(*header, packet, pool_,
                                [&](Bytes next) { return consume(peer, next); });
        drain(peer, channel);
    }
    wake(peer);
}

void Engine::take_acknowledgements(Peer& peer, const Header& header, Bytes body) {
    Outflow& out = peer.out[header.channel];
    if (out.acknowledge(header.acked, pool_) && time_outs_ != 0) --time_outs_;
    if (header.type != Type::kReport) return;
    if (const auto report = take<Report>(body)) out.take_report(header.acked, *report);
}

bool Engine::drain(Peer& peer, Channel channel) {
    return peer.in[channel].drain(pool_, [&](Bytes next) { return consume(peer, next); });
}

bool Engine::consume(Peer& peer, Bytes packet) {
    const Type type = take<Header>(packet)->type;
    switch (type) {
        case Type::kMessage:
        case Type::kMore:
        case Type::kAnnounce:
        case Type::kMessageWith:
        case Type::kAnnounceWith:
            return messages_.take(peer, type, packet);
        case Type::kPull:
            transfers_.take_pull(peer, packet);
            break;
        case Type::kData:
            transfers_.take_data(peer, packet);
            break;
        case Type::kWritten:
            transfers_.take_written(peer, packet);
            break;
        case Type::kHandshake:
            if (const auto message = take<HandshakeMessage>(packet))
                connections_.take(peer, *message);
            break;
        case Type::kReport:
        case Type::kGreeting:
        case Type::kGoodbye:
            break;
    }
    return true;
}

void Engine::on_written(int rank, uint32_t slot) {
    Peer& peer = *find(rank);
    transfers_.on_written(peer, slot);
    wake(peer);
}

// A broken connection is no proof of death: a link may have been down for a moment. The peer is
// told over datagrams, and has a while to answer.
void Engine::on_broken(int rank) {
    Peer& peer = *find(rank);
    if (peer.connection.phase == Phase::kOpen) {
        peer.suspect = true;
        peer.checked_at = kNever;
        peer.silent_for = {};
    }
    Transfers::on_broken(peer);
    connections_.on_broken(peer);
    wake(peer);
}

void Engine::on_failure(const std::string& reason) {
    // No receive from any source fails in an endpoint that opened alone, so nothing else may tell.
    if (wiring_.introductions != nullptr && failure_.empty()) tell_user(reason);
    failure_ = reason;
    for (const auto& [rank, peer] : peers_) {
        if (!peer.dead) wiring_.peers.report_dead(rank, reason);
    }
}

void Engine::wake(Peer& peer) {
    if (!std::exchange(peer.ready, true)) ready_.push_back(&peer);
}

void Engine::start_timer(Peer& peer) {
    if (!std::exchange(peer.timed, true)) timed_.push_back(&peer);
}

// To send a packet again is no progress. A caller that took it for that would never nap, or report
// a stall, while a peer is away.
bool Engine::serve_ready() {
    const auto first_sends = [&] { return outbox_.transmissions() - outbox_.retransmissions(); };
    const uint64_t sent = first_sends();
    bool delivered = false;
    congested_ = false;
    ready_.swap(serving_);
    for (Peer* peer : serving_) {
        peer->ready = false;
        if (!peer->dead) delivered |= serve(*peer);
    }
    serving_.clear();
    return delivered || first_sends() != sent;
}

// Says whether the inbox took something that it had refused before.
bool Engine::serve(Peer& peer) {
    const bool delivered = drain(peer, kMessages);
    messages_.pump(peer);
    if (Peer* evicted = connections_.advance(peer)) {
        outbox_.flush(*evicted, kControl);
        wake(*evicted);
    }
    transfers_.pump(peer);

    const uint64_t pumped = outbox_.transmissions();
    bool flushed = true;
    for (const Channel channel : kChannels) {
        if (peer.out[channel].has_work()) flushed &= outbox_.flush(peer, channel);
    }
    // What has only now gone out may have made room for more, or finished a send.
    const bool moved = outbox_.transmissions() != pumped;
    for (const Channel channel : kChannels) {
        if (peer.in[channel].report_due()) flushed &= outbox_.report(peer, channel);
    }

    congested_ |= !flushed;
    if (!flushed || moved || peer.in[kMessages].stalled()) wake(peer);
    if (peer.needs_timer()) start_timer(peer);
    return delivered;
}

void Engine::check_peer(int rank) {
    if (!failure_.empty()) return wiring_.peers.report_dead(rank, failure_);
    const Peer* peer = find(rank);
    if (peer != nullptr && peer->connection.phase == Phase::kOpen) {
        fabric_.probe(peer->connection.link->id);
    }
}

void Engine::abandon(int rank) {
    // Even a peer not yet known is remembered, so that a late packet of its own starts nothing.
    Peer& peer = peers_.try_emplace(rank, rank, Address{}, kSmallestMtu, tuning_).first->second;
    peer.dead = true;
    peer.suspect = false;
    connections_.abandon(peer);
    transfers_.abandon(peer);
    messages_.abandon(peer);
    for (const Channel channel : kChannels) {
        peer.out[channel].clear(pool_);
        peer.in[channel].clear(pool_);
    }
}

bool Engine::settled() const {
    return std::ranges::all_of(timed_, &Peer::settled) &&
           std::ranges::all_of(ready_, &Peer::settled);
}

// A peer that has yet to acknowledge something is not told, or it might stop before it had that.
void Engine::say_goodbye() {
    flush_acks();
    for (const auto& [rank, peer] : peers_) {
        if (!peer.dead && peer.settled()) outbox_.say_goodbye(peer);
    }
}

void Engine::add_usage(Usage& usage) const {
    usage.connections += connections_.size();
    usage.buffer_bytes += pool_.owned_bytes() + peers_.size() * sizeof(Peer);
    usage.evictions += connections_.evictions();
    usage.retransmissions += outbox_.retransmissions();
}

}  // namespace berth::transport::verbs
