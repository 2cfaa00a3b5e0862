// Messages above libpsm2's rendezvous threshold.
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

void Psm2::send_large(MessageRequest& request) {
    Large& large = large_[&request] = {{request.size, ++large_serial_}};
    psm2_epaddr_t address = addresses_[static_cast<size_t>(request.peer)];
    psm2_mq_tag_t stand_in = psm2_tag::make(request.tag, wiring_.rank, psm2_tag::kStandIn);
    psm2_mq_tag_t second = psm2_tag::make(request.tag, wiring_.rank, psm2_tag::kDescriptor);
    if (calls_.mq_send2(queue_, address, 0, &stand_in, nullptr, 0) != PSM2_OK ||
        calls_.mq_send2(queue_, address, 0, &second, &large.descriptor, sizeof large.descriptor) !=
            PSM2_OK) {
        return fail(request, Code::kSystem);
    }
    send_piece(request, large);
}

void Psm2::send_piece(MessageRequest& request, const Large& large) {
    start_send(request, psm2_tag::make(large.descriptor.id, wiring_.rank, psm2_tag::kPiece),
               {request.data + large.moved, piece_at(large.moved, request.size)});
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
    start_receive(receive, psm2_tag::make(tag, receive.peer, flag),
                  psm2_tag::make(~uint64_t{0}, 0, ~0U), into);
}

void Psm2::begin_large_receive(MessageRequest& receive) {
    Large& large = large_[&receive] = {};
    receive_hidden(receive, receive.tag, psm2_tag::kDescriptor,
                   std::as_writable_bytes(std::span(&large.descriptor, 1)));
}

void Psm2::continue_large_receive(MessageRequest& receive) {
    Large& large = large_.at(&receive);
    receive.length = large.descriptor.length;
    if (receive.scratch[kPsm2State] == kPsm2AwaitingPiece) {
        if (large.overflow && large.moved < receive.size) {
            copy_bytes(receive.data + large.moved, large.overflow.get(),
                       receive.size - large.moved);
        }
        large.moved += piece_at(large.moved, receive.length);
    }
    if (large.moved == receive.length) {
        large_.erase(&receive);
        return receive.finish_receive();
    }
    const size_t piece = piece_at(large.moved, receive.length);
    if (large.moved + piece > receive.size && !large.overflow) {
        large.overflow = std::make_unique_for_overwrite<std::byte[]>(piece);
    }
    receive_hidden(receive, large.descriptor.id, psm2_tag::kPiece,
                   {large.overflow ? large.overflow.get() : receive.data + large.moved, piece});
}

}  // namespace berth::transport
