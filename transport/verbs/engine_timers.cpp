// What the engine does because time has passed.
#include "transport/verbs/engine.hpp"

namespace berth::transport::verbs {

Time Engine::tick(Time now) {
    connections_.tick(now);
    std::erase_if(timed_, [](Peer* peer) { return !(peer->timed = peer->needs_timer()); });
    Time next = kNever;
    for (Peer* peer : timed_) next = std::min(next, tick(*peer, now));
    return next;
}

Time Engine::tick(Peer& peer, Time now) {
    Time next = kNever;
    for (const Channel channel : kChannels) {
        next = std::min(next, peer.out[channel].tick(now, timed_.size()));
        peer.in[channel].tick();
        if (peer.out[channel].has_work() || peer.in[channel].report_due()) wake(peer);
    }
    if (peer.suspect) {
        if (peer.suspect_since == kNever) peer.suspect_since = now;
        next = std::min(next, peer.suspect_since + tuning_.grace);
        if (now >= peer.suspect_since + tuning_.grace) {
            peer.suspect = false;
            wiring_.peers.report_dead(peer.rank, "its queue pairs no longer answer");
        }
    }
    return next;
}

Time Engine::rescue(Time now) {
    rescuing_ = true;
    while (fabric_.receive(*this)) {
    }
    rescuing_ = false;

    Time next = kNever;
    for (const std::vector<Peer*>* peers : {&timed_, &ready_}) {
        for (Peer* peer : *peers) {
            if (peer->settled()) continue;
            next = std::min(next, now + tuning_.longest_patience);
            for (const Channel channel : kChannels) {
                next = std::min(next, peer->out[channel].tick(now, timed_.size()));
                outbox_.flush(*peer, channel);
            }
        }
    }
    return next;
}

void Engine::postpone(const Header& header, Bytes packet) {
    Peer* peer = find(header.source);
    if (peer != nullptr) {
        take_acknowledgements(*peer, header, packet.subspan(sizeof header));
        peer->suspect = false;
        wake(*peer);
    }
    if (header.type == Type::kReport || pool_.taken_bytes() >= tuning_.kept_bytes) return;
    Block& copy = pool_.take(packet.size());
    copy.append(packet);
    postponed_.push(copy);
}

void Engine::hurry() {
    for (Peer* peer : timed_) {
        for (const Channel channel : kChannels) {
            peer->in[channel].hurry();
            if (peer->in[channel].report_due() && !outbox_.report(*peer, channel)) wake(*peer);
        }
    }
}

}  // namespace berth::transport::verbs
