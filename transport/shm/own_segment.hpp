// The mailbox of an endpoint that opened alone, in a segment of its own.
//
// It is System V shared memory: that alone can be attached by a number, with no help from an owner
// that may be computing, and still vanish with its last user. Only the owner's user may attach it.
#pragma once

#include <sys/shm.h>

#include <memory>

#include "common/codec.hpp"
#include "transport/fault.hpp"
#include "transport/shm/segment.hpp"

namespace berth::transport::shm {

// How to wake a rank, and to read its memory.
struct Process {
    uint64_t id;          // Random. It names the doorbell socket.
    uint64_t id_address;  // Reading `id` there proves that `pid` means the same process here.
    int64_t pid;
    BERTH_FIELDS(id, id_address, pid)
};

struct SegmentName {
    int32_t number;
    uint64_t mark;  // The kernel uses a number again, so the segment must hold this.
    BERTH_FIELDS(number, mark)
};

struct OwnSegment {
    // Linux allows a node no more segments by default.
    static constexpr uint32_t kSeats = 4096;

    // A sender, which takes a seat before its first message. The owner frees it when it has gone.
    struct alignas(32) Sender {
        std::atomic<uint64_t> writing;
        std::atomic<uint64_t> doorbell;  // 0 while the seat is free.
    };

    uint64_t mark;
    Process owner;
    std::atomic<uint32_t> seats_tried;
    Slot slot;
    std::array<Sender, kSeats> senders;
    std::array<Cell, kCells> cells;
    std::array<std::byte, kPayloadBytes> payloads;

    Mailbox mailbox() { return {&slot, cells.data(), payloads.data()}; }
    // Nothing if all are taken.
    std::optional<Seat> take_seat(uint64_t doorbell);
};

struct Detach {
    void operator()(OwnSegment* segment) const { ::shmdt(segment); }
};
using Attachment = std::unique_ptr<OwnSegment, Detach>;

// Fills in the name's number.
FaultOr<Attachment> make_segment(SegmentName& name, const Process& owner);
// kPeerDead if there is no such segment, or no longer.
FaultOr<Attachment> attach_segment(const SegmentName& name);

}  // namespace berth::transport::shm
