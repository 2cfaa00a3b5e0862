// Messages above libpsm2's rendezvous threshold, and those whose extras its tag has no room for.
//
// libpsm2 counts lengths in 32 bits, and hangs if it must truncate a rendezvous that came before
// its receive. So an empty stand-in is matched in the message's place. Behind it come a
// descriptor, under the same tag and so in the same order, and then the bytes, in pieces that are
// never truncated. All three leave at once, so this adds no round trip.
#include "transport/psm2/fast_path.hpp"

namespace berth::transport {
namespace {

// Milliseconds on the wire, against microseconds between two pieces.
constexpr size_t kPsm2PieceBytes = size_t{32} << 20;

size_t piece_at(size_t offset, size_t length) {
    return std::min(length - offset, kPsm2PieceBytes);
}

}  // namespace

int Psm2::word_for(int source, const Extras& extras) const {
    if (alone()) return 0;
    return source | ((extras.lane & lanes::kCompared) != 0 ? int{psm2_tag::kInLane} : 0);
}

bool Psm2::send_descriptor(psm2_epaddr_t address, uint64_t tag, const Descriptor& descriptor) {
    const int word = word_for(wiring_.rank, descriptor.extras);
    psm2_mq_tag_t stand_in = psm2_tag::make(tag, word, psm2_tag::kStandIn);
    psm2_mq_tag_t second = psm2_tag::make(tag, word, psm2_tag::kDescriptor);
    const uint32_t size =
        descriptor.extras.bare() ? offsetof(Descriptor, extras) : sizeof descriptor;
    return calls_.mq_send2(queue_, address, 0, &stand_in, nullptr, 0) == PSM2_OK &&
           calls_.mq_send2(queue_, address, 0, &second, &descriptor, size) == PSM2_OK;
}

void Psm2::send_large(MessageRequest& request) {
    Large& large = large_[&request] = {{request.size, ++large_serial_, request.extras}};
    if (!send_descriptor(addresses_[static_cast<size_t>(request.peer)], request.tag,
                         large.descriptor)) {
        return fail(request, Code::kSystem);
    }
    send_piece(request, large);
}

// Even an empty message has a piece. Only a matched receive asks for one.
void Psm2::send_piece(MessageRequest& request, const Large& large) {
    start_send(request, psm2_tag::make(large.descriptor.id, wiring_.rank, psm2_tag::kPiece),
               {request.data + large.moved, piece_at(large.moved, request.size)},
               request.extras.synchronous() ? PSM2_MQ_FLAG_SENDSYNC : 0);
}

void Psm2::continue_send(MessageRequest& request) {
    const auto entry = large_.find(&request);
    if (entry != large_.end()) {
        Large& large = entry->second;
        large.moved += piece_at(large.moved, request.size);
        if (large.moved < request.size) return send_piece(request, large);
        large_.erase(entry);
    }
    request.finish_send();
}

void Psm2::receive_hidden(MessageRequest& receive, uint64_t tag, uint32_t flag,
                          std::span<std::byte> into) {
    receive.scratch[kPsm2State] =
        flag == psm2_tag::kPiece ? kPsm2AwaitingPiece : kPsm2AwaitingDescriptor;
    const int word = word_for(receive.peer, flag == psm2_tag::kPiece ? Extras{} : receive.extras);
    start_receive(receive, alone() ? sources_[static_cast<size_t>(receive.peer)] : PSM2_MQ_ANY_ADDR,
                  psm2_tag::make(tag, word, flag), psm2_tag::make(~uint64_t{0}, 0, ~0U), into);
}

void Psm2::begin_large_receive(MessageRequest& receive) {
    Large& large = large_[&receive] = {};
    receive_hidden(receive, receive.tag, psm2_tag::kDescriptor,
                   std::as_writable_bytes(std::span(&large.descriptor, 1)));
}

void Psm2::continue_large_receive(MessageRequest& receive) {
    Large& large = large_.at(&receive);
    receive.length = large.descriptor.length;
    receive.extras = large.descriptor.extras;
    if (receive.scratch[kPsm2State] == kPsm2AwaitingPiece) {
        if (large.overflow && large.moved < receive.size) {
            copy_bytes(receive.data + large.moved, large.overflow.get(),
                       receive.size - large.moved);
        }
        large.moved += piece_at(large.moved, receive.length);
        if (large.moved == receive.length) {
            large_.erase(&receive);
            return receive.finish_receive();
        }
    }
    const size_t piece = piece_at(large.moved, receive.length);
    if (large.moved + piece > receive.size && !large.overflow) {
        large.overflow = std::make_unique_for_overwrite<std::byte[]>(piece);
    }
    receive_hidden(receive, large.descriptor.id, psm2_tag::kPiece,
                   {large.overflow ? large.overflow.get() : receive.data + large.moved, piece});
}

}  // namespace berth::transport
