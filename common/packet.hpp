// Messages between the processes of one node, over socket pairs. A packet arrives whole or not at
// all, so no sender can hold a reader half way, and many tasks can share one socket.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "common/fd.hpp"
#include "common/result.hpp"

namespace berth {

// A longer body travels in a memory file. The longest is a step's environment with its ranks.
inline constexpr size_t kMaxInlineBytes = 32 << 10;
inline constexpr size_t kMaxPacketBytes = 256 << 20;

struct Packet {
    uint16_t type = 0;
    std::string body;
    Fd fd;
};

// Close-on-exec. A send on either end gives up after `send_timeout`.
Result<std::pair<Fd, Fd>> packet_pair(
    std::chrono::milliseconds send_timeout = std::chrono::seconds(5));

Result<> send_packet(int socket, uint16_t type, std::string_view body = {}, int fd = -1);

// Blocks unless the socket is readable. The end of the stream is an error with code EPIPE. Root
// reads a user's process as `untrusted`, which refuses descriptors and long bodies.
enum class Sender { trusted, untrusted };
Result<Packet> receive_packet(int socket, Sender sender = Sender::trusted);

}  // namespace berth
