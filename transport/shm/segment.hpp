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
#include "transport/request.hpp"

namespace berth::transport::shm {

// Two cache lines, since processors fetch them in pairs.
inline constexpr size_t kApart = 128;
inline constexpr uint32_t kCells = 512;
inline constexpr uint32_t kPayloadBytes = 256 << 10;
// With padding at the ring's end a record takes under half of it, so a sender that finds no room
// knows that the owner has more than a quarter to read, and will then publish its position.
inline constexpr uint32_t kMaxRecordBytes = kPayloadBytes / 8;
// How far ahead a sender takes a cell from the owner's cache. The owner may be polling a nearer
// one.
inline constexpr uint32_t kPrefetchedCells = 4;
// A cell names its sender in 16 bits.
inline constexpr size_t kMaxLocalRanks = 65535;

enum class Record : uint8_t {
    kMessage,   // A whole message.
    kAnnounce,  // A large message is ready at the sender.
    kFetched,   // The receiver has all that it wants of it.
    kHelp,      // The sender may write a part of it to the receiver.
    kHelped,    // It has tried to.
    kStream,    // The sender must pass it through the mailbox.
    kPiece,     // The next bytes of such a stream.
    kGreeting,  // Who has taken the sender's seat.
};

struct alignas(64) Cell {
    std::atomic<uint32_t> stamp;  // The position after this cell. Written last.
    uint16_t sender;              // Its seat.
    uint16_t length;
    uint32_t payload_end;
    uint16_t lane;
    Record record;
    uint64_t word;  // A message's tag, or what a record refers to.
    uint64_t immediate;
    std::array<std::byte, 32> bytes;
};
static_assert(sizeof(Cell) == 64 && kMaxRecordBytes <= UINT16_MAX);

inline void prefetch_for_write(const Cell* cell) {
#if defined(__x86_64__)
    // The built-in asks only to read, unless the whole build is for a newer processor.
    asm volatile("prefetchw %0" : : "m"(*cell));
#else
    __builtin_prefetch(cell, 1);
#endif
}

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
    alignas(kApart) std::atomic<uint64_t> writing;  // See Seat.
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

// A sender's place at one mailbox.
struct Seat {
    // Where it notes a cell before it reserves it, so that the cell can be skipped if it dies.
    std::atomic<uint64_t>* writing = nullptr;
    uint16_t mailbox = 0;  // Tells this mailbox from the others that `writing` serves.
    uint16_t number = 0;   // What the owner knows the sender by.

    static uint64_t claim_of(size_t mailbox, uint32_t position) {
        return uint64_t{mailbox + 1} << 32 | position;
    }
};

// A view of one rank's mailbox.
struct Mailbox {
    Slot* slot = nullptr;
    Cell* cells = nullptr;
    std::byte* payloads = nullptr;

    Cell& cell(uint32_t position) const { return cells[position / Position::kStep % kCells]; }
    std::byte* payload(uint32_t end, uint32_t length) const {
        return payloads + (end - Position::padded(length)) % kPayloadBytes;
    }

    std::span<const std::byte> body(const Cell& of) const {
        const bool apart = of.length > sizeof of.bytes;
        return {apart ? payload(of.payload_end, of.length) : of.bytes.data(), of.length};
    }

    bool has_room(uint32_t length) const {
        return Position::of(slot->head).after(length).within_a_lap_of(Position::of(slot->tail));
    }

    // Adds a record, or returns false if the mailbox is full. `asleep` says how the caller must
    // then wake the owner.
    [[gnu::always_inline]] bool push(const Seat& from, Record record, uint64_t word,
                                     const Extras& extras, std::span<const std::byte> bytes,
                                     Asleep& asleep) const {
        const auto length = static_cast<uint32_t>(bytes.size());
        Slot& target = *slot;
        uint64_t head = target.head.load(std::memory_order_relaxed);
        Position end;
        do {
            end = Position::of(head).after(length);
            if (!end.within_a_lap_of(
                    Position::of(target.known_tail.load(std::memory_order_acquire)))) {
                const uint64_t tail = target.tail.load(std::memory_order_acquire);
                if (!end.within_a_lap_of(Position::of(tail))) {
                    from.writing->store(0, std::memory_order_release);
                    return false;
                }
                target.known_tail.store(tail, std::memory_order_release);
            }
            from.writing->store(Seat::claim_of(from.mailbox, Position::of(head).cell),
                                std::memory_order_release);
        } while (!target.head.compare_exchange_weak(head, end.word()));

        Cell& mine = cell(Position::of(head).cell);
        if (length > sizeof(Cell::bytes)) {
            std::memcpy(payload(end.payload, length), bytes.data(), length);
        } else {
            copy_bytes(mine.bytes.data(), bytes.data(), length);
        }
        mine.sender = from.number;
        mine.length = static_cast<uint16_t>(length);
        mine.payload_end = end.payload;
        mine.lane = static_cast<uint16_t>(extras.lane);
        mine.record = record;
        mine.word = word;
        mine.immediate = extras.immediate;
        mine.stamp.store(end.cell, std::memory_order_release);
        prefetch_for_write(&cell(end.cell + kPrefetchedCells * Position::kStep));
        asleep = static_cast<Asleep>(head & Position::kAsleepBits);
        return true;
    }
};

// A view of the segment. Ranks are numbered within the node, and that number is their seat.
class Segment {
  public:
    static size_t bytes_for(size_t ranks) {
        return cells_offset(ranks) + ranks * (kCells * sizeof(Cell) + kPayloadBytes);
    }

    Segment(std::byte* base, size_t ranks)
        : header_(reinterpret_cast<Header*>(base)),
          slots_(reinterpret_cast<Slot*>(header_ + 1)),
          cells_(reinterpret_cast<Cell*>(base + cells_offset(ranks))),
          payloads_(reinterpret_cast<std::byte*>(cells_ + ranks * kCells)) {}

    Header& header() const { return *header_; }
    Mailbox mailbox(size_t rank) const {
        return {slots_ + rank, cells_ + rank * kCells, payloads_ + rank * kPayloadBytes};
    }
    Seat seat(size_t from, size_t to) const {
        return {&slots_[from].writing, static_cast<uint16_t>(to), static_cast<uint16_t>(from)};
    }

  private:
    static size_t cells_offset(size_t ranks) {
        constexpr size_t kLargestPage = 64 << 10;
        return (sizeof(Header) + ranks * sizeof(Slot) + kLargestPage - 1) / kLargestPage *
               kLargestPage;
    }

    Header* header_;
    Slot* slots_;
    Cell* cells_;
    std::byte* payloads_;
};

}  // namespace berth::transport::shm
