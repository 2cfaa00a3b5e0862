// One hardware context: the memory that libpsm2 maps, and the chip's side of its queues.
// No system calls, so a test can play libpsm2 on plain memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "contrib/lab/hfi/protocol.hpp"

namespace berth::lab {

inline constexpr size_t kPage = 4096;
inline constexpr size_t kBlockWords = 8;     // A send credit is one block of 64 bytes.
inline constexpr size_t kSendBlocks = 1024;  // Under the 2048 at which the credit counter wraps.
inline constexpr size_t kSendWords = kSendBlocks * kBlockWords;
inline constexpr size_t kHeaderSlots = 256;
inline constexpr size_t kHeaderSlotBytes = 128;
inline constexpr size_t kEagerBuffers = 32;
inline constexpr size_t kEagerBufferBytes = 3 * kPage;  // Above Omni-Path's largest MTU, 10240.

// Packets that wait for one receiver. libpsm2 keeps at most 64 in flight for each peer.
inline constexpr size_t kMaxBacklogBytes = size_t{16} << 20;

// libpsm2 maps each member by itself, so each starts on a page.
struct ContextMemory {
    struct ReceiveQueues {
        alignas(kPage) std::byte headers[kHeaderSlots][kHeaderSlotBytes];
        alignas(kPage) std::byte eager[kEagerBuffers][kEagerBufferBytes];
    };

    alignas(kPage) uint64_t credits;
    alignas(kPage) uint64_t registers[kPage / sizeof(uint64_t)];
    alignas(kPage) uint64_t events;
    alignas(kPage) uint64_t status[2];  // Of the device and of its port.
    alignas(kPage) uint64_t sdma_completions;
    // Two windows on one ring. A packet's first block goes to the first, the rest to the second.
    alignas(kPage) uint64_t send_start[kSendWords];
    alignas(kPage) uint64_t send_rest[kSendWords];
    ReceiveQueues receive;
    // Only libpsm2 uses these, to pass packets on between the sharers of a context.
    alignas(kPage) std::byte shared_registers[kPage];
    alignas(kPage) std::byte shared_headers[HFI1_MAX_SHARED_CTXTS][sizeof receive.headers];
    alignas(kPage) std::byte shared_eager[HFI1_MAX_SHARED_CTXTS][sizeof receive.eager];
};

// A packet as it was written: a control word, 56 bytes of header, then the payload in blocks.
struct Packet {
    std::vector<uint64_t> words;

    size_t payload_bytes() const;
    int destination_lid() const;
    int destination_context() const;
};

class Context {
  public:
    // `memory` must be all zeros, and outlive the context.
    explicit Context(ContextMemory& memory);

    // The next packet that is completely written. Its credits go back to the sender.
    std::optional<Packet> take_sent();

    // Queues a packet for this context. Past kMaxBacklogBytes it is dropped, as by a chip whose
    // queues are full, and libpsm2 sends it again. So a stopped receiver never stops a sender.
    void accept(Packet packet);

    // Moves queued packets into the receive queues while there is room. True if any moved.
    bool deliver();

  private:
    bool write_to_queues(const Packet& packet);

    ContextMemory& memory_;
    size_t blocks_sent_ = 0;
    size_t headers_received_ = 0;
    size_t eager_tail_ = 0;
    std::deque<Packet> backlog_;
    size_t backlog_bytes_ = 0;
};

}  // namespace berth::lab
