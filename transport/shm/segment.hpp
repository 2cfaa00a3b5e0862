// The memory that the ranks of one node share, and the lock-free queue in it.
//
// Each rank has one mailbox, which all the others write to, so memory grows with the ranks and not
// with their square. A mailbox is a ring of cells, with a ring of bytes for payloads that do not
// fit in a cell. One compare-and-swap reserves room in both and learns whether the owner is asleep.
// All zeros is the valid first state: a rank can be sent to before it has mapped the segment.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "transport/copy.hpp"

namespace berth::transport::shm {

// Two cache lines, since processors fetch them in pairs.
inline constexpr size_t kApart = 128;
inline constexpr uint32_t kCells = 512;
inline constexpr uint32_t kPayloadBytes = 256 << 10;
// With padding at the ring's end a record takes under half of it, so a sender that finds no room
// knows that the owner has more than a quarter to read, and will then publish its position.
inline constexpr uint32_t kMaxRecordBytes = kPayloadBytes / 8;
// A cell names its sender in 16 bits.
inline constexpr size_t kMaxLocalRanks = 65535;

enum class Record : uint16_t {
    kMessage,   // A whole message.
    kAnnounce,  // A large message is ready at the sender.
    kFetched,   // The receiver has all that it wants of it.
    kHelp,      // The sender may write a part of it to the receiver.
    kHelped,    // It has tried to.
    kStream,    // The sender must pass it through the mailbox.
    kPiece,     // The next bytes of such a stream.
};

struct alignas(64) Cell {
    std::atomic<uint32_t> stamp;  // The position after this cell. Written last.
    uint16_t sender;
    Record record;
    uint32_t length;
    uint32_t payload_end;
    uint64_t word;  // A message's tag, or what a record refers to.
    std::array<std::byte, 40> bytes;
};

// How a mailbox's owner sleeps, and so how to wake it.
enum class Asleep : uint32_t { kNo = 0, kOnMailbox = 1, kOnBarrier = 2, kOnSocket = 3 };

// A place in both rings. Cells count in steps of four, which leaves two bits for Asleep.
struct Position {
    static constexpr uint32_t kStep = 4;
    static constexpr uint64_t kAsleepBits = kStep - 1;

    uint32_t cell = 0;
    uint32_t payload = 0;

    static Position of(uint64_t word) {
        return {static_cast<uint32_t>(word & ~kAsleepBits), static_cast<uint32_t>(word >> 32)};
    }
    uint64_t word() const { return uint64_t{payload} << 32 | cell; }

    // Where a record of `length` bytes that starts here ends. A payload never wraps.
    Position after(uint32_t length) const {
        if (length <= sizeof(Cell::bytes)) return {cell + kStep, payload};
        const uint32_t to_end = kPayloadBytes - payload % kPayloadBytes;
        return {cell + kStep, payload + padded(length) + (padded(length) > to_end ? to_end : 0)};
    }

    bool within_a_lap_of(Position tail) const {
        return static_cast<int32_t>(cell - tail.cell) <= static_cast<int32_t>(kCells * kStep) &&
               static_cast<int32_t>(payload - tail.payload) <= static_cast<int32_t>(kPayloadBytes);
    }

    static uint32_t padded(uint32_t length) { return (length + 63) & ~uint32_t{63}; }
};

enum class Presence : uint32_t { kHere = 0, kClosed, kDead };

// One rank's shared variables, grouped by who writes them.
struct Slot {
    // Senders.
    alignas(kApart) std::atomic<uint64_t> head;
    std::atomic<uint64_t> known_tail;  // A recent `tail`, which spares them the owner's line.
    std::atomic<bool>
        inbox_full;  // The owner's. While it is set, even small messages wait at their sender.

    // The owner, seldom.
    alignas(kApart) std::atomic<uint64_t> tail;
    std::atomic<uint32_t> crowded;     // Set by a sender that sleeps until there is room.
    std::atomic<uint32_t> needs_room;  // Set while this rank is such a sender.
    std::atomic<uint64_t> offer;       // Which kHelp may still be taken up, or 0.
    std::atomic<Presence> presence;

    // The owner, often. Others read them only when something is wrong.
    alignas(kApart) std::atomic<uint64_t> writing;  // See Segment::claim_of().
    std::atomic<uint32_t> barriers_entered;
};

struct Header {
    alignas(kApart) std::atomic<uint64_t> arrivals;  // At all barriers so far.
    alignas(kApart) std::atomic<uint32_t> barriers_released;
    std::atomic<uint32_t> bell;      // The futex of all who sleep in a barrier.
    std::atomic<int32_t> broken_by;  // One more than the dead rank that ended all barriers, or 0.
    std::atomic<uint32_t> barrier_sleepers;
    alignas(kApart) std::atomic<uint32_t> socket_sleepers;
    std::atomic<uint32_t> departures;  // How many slots are no longer kHere.
};

// A view of the segment. Ranks are numbered within the node.
class Segment {
  public:
    static size_t bytes_for(size_t ranks) {
        return cells_offset(ranks) + ranks * (kCells * sizeof(Cell) + kPayloadBytes);
    }

    Segment() = default;
    Segment(std::byte* base, size_t ranks)
        : header_(reinterpret_cast<Header*>(base)),
          slots_(reinterpret_cast<Slot*>(header_ + 1)),
          cells_(reinterpret_cast<Cell*>(base + cells_offset(ranks))),
          payloads_(reinterpret_cast<std::byte*>(cells_ + ranks * kCells)) {}

    Header& header() const { return *header_; }
    Slot& slot(size_t rank) const { return slots_[rank]; }
    Cell& cell(size_t rank, uint32_t position) const {
        return cells_[rank * kCells + position / Position::kStep % kCells];
    }
    std::byte* payload(size_t rank, uint32_t end, uint32_t length) const {
        return payloads_ + rank * kPayloadBytes + (end - Position::padded(length)) % kPayloadBytes;
    }

    std::span<const std::byte> body(size_t rank, const Cell& cell) const {
        const bool apart = cell.length > sizeof cell.bytes;
        return {apart ? payload(rank, cell.payload_end, cell.length) : cell.bytes.data(),
                cell.length};
    }

    // What a sender notes before it reserves a cell, so that the cell can be skipped if it dies.
    static uint64_t claim_of(size_t to, uint32_t position) {
        return uint64_t{to + 1} << 32 | position;
    }

    bool has_room(size_t to, uint32_t length) const {
        return Position::of(slot(to).head)
            .after(length)
            .within_a_lap_of(Position::of(slot(to).tail));
    }

    // Adds a record to a mailbox, or returns false if it is full. `asleep` says how the caller
    // must then wake the owner.
    [[gnu::always_inline]] bool push(size_t from, size_t to, Record record, uint64_t word,
                                     std::span<const std::byte> bytes, Asleep& asleep) const {
        const auto length = static_cast<uint32_t>(bytes.size());
        Slot& target = slot(to);
        uint64_t head = target.head.load(std::memory_order_relaxed);
        Position end;
        do {
            end = Position::of(head).after(length);
            if (!end.within_a_lap_of(
                    Position::of(target.known_tail.load(std::memory_order_acquire)))) {
                const uint64_t tail = target.tail.load(std::memory_order_acquire);
                if (!end.within_a_lap_of(Position::of(tail))) {
                    slot(from).writing.store(0, std::memory_order_release);
                    return false;
                }
                target.known_tail.store(tail, std::memory_order_release);
            }
            slot(from).writing.store(claim_of(to, Position::of(head).cell),
                                     std::memory_order_release);
        } while (!target.head.compare_exchange_weak(head, end.word()));

        Cell& mine = cell(to, Position::of(head).cell);
        if (length > sizeof(Cell::bytes)) {
            std::memcpy(payload(to, end.payload, length), bytes.data(), length);
        } else {
            copy_bytes(mine.bytes.data(), bytes.data(), length);
        }
        mine.sender = static_cast<uint16_t>(from);
        mine.record = record;
        mine.length = length;
        mine.payload_end = end.payload;
        mine.word = word;
        mine.stamp.store(end.cell, std::memory_order_release);
        asleep = static_cast<Asleep>(head & Position::kAsleepBits);
        return true;
    }

  private:
    static size_t cells_offset(size_t ranks) {
        constexpr size_t kLargestPage = 64 << 10;
        return (sizeof(Header) + ranks * sizeof(Slot) + kLargestPage - 1) / kLargestPage *
               kLargestPage;
    }

    Header* header_ = nullptr;
    Slot* slots_ = nullptr;
    Cell* cells_ = nullptr;
    std::byte* payloads_ = nullptr;
};

}  // namespace berth::transport::shm
