#include "transport/verbs/connections.hpp"

namespace berth::transport::verbs {

Connections::Connections(size_t most, const Tuning& tuning, Fabric& fabric, Outbox& outbox)
    : most_(most), tuning_(tuning), fabric_(fabric), outbox_(outbox), limit_(most) {
    linked_.reserve(most);
}

Peer* Connections::advance_unopened(Peer& peer) {
    ConnectionState& state = peer.connection;
    if (state.phase == Phase::kFinishing && !peer.transfers.writing()) apply(peer, Event::kQuiet);
    if (state.phase != Phase::kIdle || state.pause != 0 || state.run < tuning_.busy_packets) {
        return nullptr;
    }
    if (create_link(peer)) {
        apply(peer, Event::kStart);
        return nullptr;
    }
    state.pause = tuning_.busy_packets;
    return state.run >= tuning_.stale_packets ? evict() : nullptr;
}

Peer* Connections::evict() {
    Peer* victim = nullptr;
    for (Peer* each : linked_) {
        if (each->connection.phase != Phase::kOpen || each->transfers.writing()) continue;
        if (victim == nullptr || each->connection.last_use < victim->connection.last_use) {
            victim = each;
        }
    }
    if (victim == nullptr || !stale(*victim)) return nullptr;
    apply(*victim, Event::kEnd);
    ++evictions_;
    return victim;
}

void Connections::take(Peer& peer, const HandshakeMessage& message) {
    ConnectionState& state = peer.connection;
    if (message.signal == Signal::kReady) return apply(peer, Event::kReady);
    if (message.signal == Signal::kClose) return apply(peer, Event::kClose);

    // An offer follows the peer's kClose only after this side's, so it never meets kFinishing.
    if (state.phase != Phase::kIdle && state.phase != Phase::kOffered) return;
    const bool joined = (state.link || create_link(peer)) &&
                        fabric_.join(state.link->id, peer.address, message.queue_pair);
    apply(peer, joined ? Event::kOfferTaken : Event::kOfferRefused);
}

void Connections::tick(Time now) {
    if (limit_ == most_) return;
    if (refused_at_ == kNever) refused_at_ = now;
    if (now - refused_at_ >= tuning_.refusal_memory) limit_ = most_;
}

void Connections::abandon(Peer& peer) {
    destroy_link(peer);
    peer.connection = {};
}

bool Connections::create_link(Peer& peer) {
    if (linked_.size() >= limit_) return false;
    peer.connection.link = fabric_.create_link(peer.rank);
    if (!peer.connection.link) {
        limit_ = linked_.size();
        refused_at_ = kNever;
        return false;
    }
    linked_.push_back(&peer);
    return true;
}

void Connections::destroy_link(Peer& peer) {
    if (!peer.connection.link) return;
    fabric_.destroy_link(peer.connection.link->id);
    peer.connection.link.reset();
    std::erase(linked_, &peer);
}

void Connections::apply(Peer& peer, Event event) {
    ConnectionState& state = peer.connection;
    const Step step = next_step(state.phase, event);
    const bool was_opening = state.phase == Phase::kOffered || state.phase == Phase::kJoining;
    state.phase = step.phase;

    const auto signal = [&](const HandshakeMessage& message) {
        outbox_.queue(peer, kControl, Type::kHandshake, bytes_of(message));
    };
    if (step.send_offer) signal({Signal::kOffer, state.link->name});
    if (step.send_ready) signal({Signal::kReady});
    if (step.send_close) signal({Signal::kClose});

    if (step.phase == Phase::kOpen) state.refusals = 0;
    const bool ending = step.phase == Phase::kFinishing || step.phase == Phase::kClosing;
    if (was_opening && ending && state.refusals < 12) ++state.refusals;
    if (step.destroy) {
        destroy_link(peer);
        state.pause = tuning_.busy_packets << state.refusals;
    }
}

}  // namespace berth::transport::verbs
