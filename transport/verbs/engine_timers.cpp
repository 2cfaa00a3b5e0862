// What the engine does because time has passed.
#include "transport/verbs/engine.hpp"

namespace berth::transport::verbs {

Time Engine::tick(Time now) {
    connections_.tick(now);
    silences_.tick(now);
    std::erase_if(timed_, [](Peer* peer) { return !(peer->timed = peer->needs_timer()); });
    Time next = time_out(now);
    const bool cut_off = fabric_.down();
    for (Peer* peer : timed_) {
        for (const Channel channel : kChannels) {
            peer->in[channel].tick();
            if (peer->out[channel].has_work() || peer->in[channel].report_due()) wake(*peer);
        }
        // With the kClose acknowledged, nothing is left to ask it.
        if (peer->out[kControl].idle()) peer->suspect = false;
        if (cut_off) Silences::excuse(*peer);
        if (peer->owes_answer()) silences_.count(*peer, now);
        if (peer->suspect) next = std::min(next, check_silence(*peer, now));
    }
    return next;
}

// Marks overdue packets, as many as may be, and returns when to look again.
Time Engine::time_out(Time now) {
    if (now >= forget_time_outs_at_) {
        time_outs_ = 0;
        forget_time_outs_at_ = now + tuning_.time_out_memory;
    }
    Time next = kNever;
    auto first_passed_over = timed_.end();
    for (auto peer = timed_.begin(); peer != timed_.end(); ++peer) {
        for (Outflow& out : (*peer)->out) {
            // A suspect's silence means something only if it is asked. There are no more suspects
            // than connections.
            const bool may = time_outs_ < tuning_.most_time_outs || (*peer)->suspect;
            if (out.due(now) <= now && may) {
                out.time_out(now);
                ++time_outs_;
            }
            const Time due = out.due(now);
            if (due <= now) first_passed_over = std::min(first_passed_over, peer);
            next = std::min(next, due <= now ? forget_time_outs_at_ : due);
        }
    }
    std::rotate(timed_.begin(), first_passed_over, timed_.end());
    return next;
}

Time Engine::check_silence(Peer& suspect, Time now) {
    const Time due = now + silences_.grace() - suspect.silent_for;
    if (now >= due) {
        suspect.suspect = false;
        wiring_.peers.report_dead(suspect.rank, "its queue pairs no longer answer");
    }
    return due;
}

Time Engine::retransmit(Time now) {
    while (fabric_.reap()) {
    }
    in_retransmit_thread_ = true;
    while (fabric_.receive(*this)) {
    }
    in_retransmit_thread_ = false;
    // A peer may come to suspect this rank while it has a connection, or has yet to hear of its
    // end.
    const bool answerable =
        connections_.size() != 0 || std::ranges::any_of(timed_, &Peer::owes_answer);
    if (!answerable && Engine::settled()) return kNever;

    const Time next = std::min(time_out(now), now + tuning_.longest_timeout);
    for (Peer* peer : timed_) {
        for (const Channel channel : kChannels) outbox_.flush(*peer, channel);
    }
    return next;
}

void Engine::postpone(const Header& header, Bytes packet) {
    Peer* peer = find(header.source);
    if (peer != nullptr && !peer->dead) {
        take_acknowledgements(*peer, header, packet.subspan(sizeof header));
        silences_.end(*peer, packet);
        wake(*peer);
        // A peer whose connection has broken repeats its kClose until it hears a sign of life. The
        // connection may still look open from here, so that goes as a datagram.
        if (header.channel == kControl && header.urgent != 0) outbox_.show_life(*peer);
    }
    if (header.type == Type::kReport || pool_.taken_bytes() >= tuning_.kept_bytes) return;
    Block& copy = pool_.take(packet.size());
    copy.append(packet);
    postponed_.push(copy);
}

void Engine::flush_acks() {
    for (Peer* peer : timed_) {
        for (const Channel channel : kChannels) {
            peer->in[channel].flush_acks();
            if (peer->in[channel].report_due() && !outbox_.report(*peer, channel)) wake(*peer);
        }
    }
}

}  // namespace berth::transport::verbs
