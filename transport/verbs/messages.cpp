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
        } else if (send.size > tuning_.eager_bytes) {
            transfers_.announce(peer, *sends.pop());
            connections_.count(peer, 1);
        } else {
            pack(peer, send);
            connections_.count(peer, 1);
        }
    }
}

void Messages::pack(Peer& peer, MessageRequest& send) {
    const bool first = std::exchange(send.scratch[kBegun], 1) == 0;
    const Opening opening{send.tag, send.size};
    const Bytes body = first ? bytes_of(opening) : Bytes{};
    const size_t offset = send.scratch[kPackedBytes];
    const size_t length = std::min(send.size - offset, peer.room - body.size());
    outbox_.queue(peer, kMessages, first ? Type::kMessage : Type::kMore, body,
                  {send.data + offset, length});
    send.scratch[kPackedBytes] += length;
}

bool Messages::take(Peer& peer, Type type, Bytes body) {
    bool taken = true;
    if (type == Type::kMessage) {
        taken = take_opening(peer, body);
    } else if (type == Type::kMore) {
        taken = take_more(peer, body);
    } else if (const auto announced = verbs::take<Announcement>(body)) {
        const Envelope envelope{peer.rank, announced->tag, announced->length};
        taken = inbox_.announce(envelope, carrier_, announced->id);
    }
    if (taken) connections_.count(peer, 1);
    return taken;
}

bool Messages::take_opening(Peer& peer, Bytes body) {
    MessageState& state = peer.messages;
    const auto opening = verbs::take<Opening>(body);
    if (!opening || opening->length > tuning_.eager_bytes || opening->length < body.size() ||
        state.assembly != nullptr) {
        return true;
    }
    if (opening->length == body.size()) return inbox_.deliver(peer.rank, opening->tag, body);
    state.assembling = *opening;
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
    if (!inbox_.deliver(peer.rank, state.assembling.tag, assembly->bytes())) {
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
