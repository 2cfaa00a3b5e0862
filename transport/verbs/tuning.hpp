// The protocol's sizes and times. The simulation shrinks them, so that a few short messages reach
// every state.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace berth::transport::verbs {

// Since any fixed moment.
using Time = std::chrono::microseconds;
inline constexpr Time kNever = Time::max();

struct Tuning {
    // Up to here a message is sent at once. Longer ones wait for their receive.
    size_t eager_bytes = size_t{16} << 10;
    // Below this, registering memory at both ends costs more than copying it.
    size_t rdma_bytes = size_t{128} << 10;
    // What one pull registers, and what it asks for when it has to come as packets.
    size_t written_chunk_bytes = size_t{1} << 20;
    size_t streamed_chunk_bytes = size_t{256} << 10;

    // Packets in flight on one channel. A report can describe 64.
    uint32_t least_window = 4;
    uint32_t first_window = 32;
    uint32_t most_window = 64;
    // Copies of packets, kept for retransmission or until their turn. Past this, each channel goes
    // on with one packet at a time.
    size_t kept_bytes = size_t{4} << 20;

    // The wait for an acknowledgement doubles from the first to the longest.
    Time first_timeout = std::chrono::milliseconds(20);
    Time longest_timeout = std::chrono::seconds(1);
    // Time-outs that may be unanswered at once, over all peers, and how long one counts as that.
    // Silence from hundreds of peers means that they are slow, as on shared CPUs, and a storm of
    // retransmissions would slow them further. Peers that do answer set the pace themselves.
    uint32_t most_time_outs = 16;
    Time time_out_memory = std::chrono::milliseconds(100);
    // A peer whose device has stopped answering is dead if it then stays silent for this long.
    Time grace = std::chrono::seconds(5);
    // Where peers are slow to answer, it has this many times the longest silence that has lately
    // ended. A late verdict only delays an error, and a wrong one ends a job, so the margin is
    // wide.
    int grace_factor = 8;
    Time longest_grace = std::chrono::minutes(2);
    // A silence is remembered for one to two of these.
    Time silence_memory = std::chrono::minutes(5);

    // In packets. A peer earns a free connection with a run of `busy_packets`, and another peer's
    // with a run of `stale_packets`. A run ends, and its connection may be evicted, when that many
    // have gone to others.
    uint64_t busy_packets = 16;
    uint64_t stale_packets = 256;
    // How long a rank keeps to the connections in hand after the device has refused one.
    Time refusal_memory = std::chrono::seconds(10);

    uint32_t first_sequence = 0;
};

}  // namespace berth::transport::verbs
