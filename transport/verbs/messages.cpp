#include "transport/verbs/messages.hpp"

namespace berth::transport::verbs {
namespace {

// The words of MessageRequest::scratch.
constexpr size_t kBegun = 0;
constexpr size_t kPackedBytes = 1;

static_assert(Tuning{}.eager_bytes <= std::min(Pool::kCapacities.back(), Inbox::kMaxEagerBytes));

}  // namespace

void Messages::queue(Peer& peer, MessageRequest& send) {
    send.scratch = {};
    peer.messages.sends.push(send);
}

void Messages::pump(Peer& peer) {
    Queue<MessageRequest>& sends = peer.messages.sends;
    while (!sends.empty()) {
        outbox_.flush(peer, kMessages);
        MessageRequest& send = *sends.front();
        if (send.scratch[kBegun] != 0 && send.scratch[kPackedBytes] == send.size) {
            if (!peer.out[kMessages].all_sent()) return;
            sends.pop()->finish_send();
        } else if (!outbox_.has_room(peer, kMessages)) {
            return;
        } else if (!send.is_eager(tuning_.eager_bytes)) {
            transfers_.announce(peer, *sends.pop());
            connections_.count(peer, 1);
        } else {
            pack(peer, send);
            connections_.count(peer, 1);
        }
    }
}

bool Messages::send_at_once(Peer& peer, MessageRequest& send) {
    outbox_.flush(peer, kMessages);
    if (!peer.messages.sends.empty() || !outbox_.has_room(peer, kMessages)) return false;
    send.scratch = {};
    while (send.scratch[kBegun] == 0 || send.scratch[kPackedBytes] < send.size) pack(peer, send);
    connections_.count(peer, 1);
    return true;
}

void Messages::pack(Peer& peer, MessageRequest& send) {
    const size_t offset = send.scratch[kPackedBytes];
    const auto part = [&](size_t taken) {
        const size_t length = std::min(send.size - offset, peer.room - taken);
        send.scratch[kPackedBytes] += length;
        return Bytes{send.data + offset, length};
    };
    if (std::exchange(send.scratch[kBegun], 1) != 0)
        return outbox_.queue(peer, kMessages, Type::kMore, {}, part(0));
    const bool bare = send.extras.bare();
    outbox_.queue(peer, kMessages, bare ? Type::kMessage : Type::kMessageWith,
                  bytes_of(Opening{send.tag, send.size}),
                  part(sizeof(Opening) + (bare ? 0 : sizeof(Extras))), send.extras);
}

bool Messages::take(Peer& peer, Type type, Bytes body) {
    const bool with = type == Type::kMessageWith || type == Type::kAnnounceWith;
    const auto extras = with ? verbs::take<Extras>(body) : Extras{};
    if (!extras) return true;
    bool taken = true;
    if (type == Type::kMessage || type == Type::kMessageWith) {
        taken = take_opening(peer, *extras, body);
    } else if (type == Type::kMore) {
        taken = take_more(peer, body);
    } else if (const auto announced = verbs::take<Announcement>(body)) {
        const Envelope envelope{peer.rank, announced->tag, announced->length, *extras};
        taken = inbox_.announce(envelope, carrier_, announced->id);
    }
    if (taken) connections_.count(peer, 1);
    return taken;
}

bool Messages::take_opening(Peer& peer, const Extras& extras, Bytes body) {
    MessageState& state = peer.messages;
    const auto opening = verbs::take<Opening>(body);
    if (!opening || opening->length > tuning_.eager_bytes || opening->length < body.size() ||
        state.assembly != nullptr) {
        return true;
    }
    const Envelope envelope{peer.rank, opening->tag, opening->length, extras};
    if (opening->length == body.size()) return inbox_.deliver(envelope, body.data());
    state.assembling = envelope;
    state.assembly = &pool_.take(opening->length);
    state.assembly->append(body);
    return true;
}

bool Messages::take_more(Peer& peer, Bytes body) {
    MessageState& state = peer.messages;
    Block* assembly = state.assembly;
    if (assembly == nullptr || assembly->size + body.size() > state.assembling.length) return true;
    const uint32_t earlier = assembly->size;
    assembly->append(body);
    if (assembly->size < state.assembling.length) return true;
    if (!inbox_.deliver(state.assembling, assembly->bytes().data())) {
        assembly->size = earlier;
        return false;
    }
    pool_.give_back(*std::exchange(state.assembly, nullptr));
    return true;
}

void Messages::abandon(Peer& peer) {
    MessageState& state = peer.messages;
    while (MessageRequest* send = state.sends.pop()) send->fail(Code::kPeerDead);
    if (state.assembly != nullptr) pool_.give_back(*std::exchange(state.assembly, nullptr));
}

}  // namespace berth::transport::verbs
