// What travels between two ranks. A packet is a Header, the body that its type names, and for some
// types bytes of a message. It fits the path's MTU, so it can go as a datagram or on a connection.
// Fields are in the host's byte order: the ranks of a job have one architecture.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

namespace berth::transport::verbs {

using Bytes = std::span<const std::byte>;

inline constexpr uint8_t kWireVersion = 1;
inline constexpr size_t kLargestMtu = 4096;

// Two ordered streams join each pair of ranks. The inbox may hold up messages, but never control,
// so a transfer that has been matched always finishes.
enum Channel : uint8_t { kMessages, kControl };
inline constexpr std::array kChannels{kMessages, kControl};

enum class Type : uint8_t {
    kReport,        // Report. It has no place in the stream.
    kMessage,       // Opening, then the message's first bytes.
    kMore,          // Further bytes of that message.
    kAnnounce,      // Announcement.
    kPull,          // Pull.
    kData,          // Piece, then the chunk's next bytes.
    kWritten,       // Piece: the whole chunk has arrived by RDMA.
    kHandshake,     // HandshakeMessage.
    kMessageWith,   // Extras, then as kMessage.
    kAnnounceWith,  // Extras, then as kAnnounce.
    kGreeting,      // It comes first from an endpoint that opened alone, to one that it contacts.
    kGoodbye,       // From an endpoint as it closes. It has no place in the stream.
};

// Between endpoints that opened alone, `job` and `source` are the halves of the pair's key.
struct Header {
    uint32_t job;
    int32_t source;
    uint32_t sequence;
    uint32_t stamp;  // Counts transmissions, so it tells a packet from its retransmission.
    uint32_t acked;  // The next sequence number that the source expects on this channel.
    uint8_t version;
    Type type;
    Channel channel;
    uint8_t urgent;  // The source waits for a report.
};

// What a rank has received on one channel, beyond Header::acked.
struct Report {
    uint64_t held;   // Bit i: packet acked + i has arrived, and waits for its turn.
    uint64_t stamp;  // The newest that has arrived.
};

struct Opening {
    uint64_t tag;
    uint64_t length;
};

// A message that stays with its sender until a receive pulls it.
struct Announcement {
    uint64_t tag;
    uint64_t length;
    uint64_t id;
};

// Where a peer may write by RDMA. Address 0 is nowhere.
struct Target {
    uint64_t address = 0;
    uint64_t key = 0;
};

// Asks for one chunk of an announced message.
struct Pull {
    uint64_t id;
    uint64_t total;  // Of all the chunks that will be asked for.
    uint64_t offset;
    uint32_t length;
    uint32_t slot;
    Target target;
};

struct Piece {
    uint64_t slot;
};

// One end of a connection.
struct QueuePairName {
    uint32_t number = 0;
    uint32_t first_psn = 0;
};

enum class Signal : uint32_t { kOffer, kReady, kClose };

struct HandshakeMessage {
    Signal signal;
    QueuePairName queue_pair;  // For kOffer.
};

template <class T>
Bytes bytes_of(const T& value) {
    return std::as_bytes(std::span(&value, 1));
}

// Takes a T off the front of `bytes`, or nothing if they are too few.
template <class T>
std::optional<T> take(Bytes& bytes) {
    if (bytes.size() < sizeof(T)) return std::nullopt;
    T value;
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(T));
    bytes = bytes.subspan(sizeof(T));
    return value;
}

// Whether `first` comes before `second`, for numbers that wrap around.
inline bool before(uint32_t first, uint32_t second) {
    return static_cast<int32_t>(first - second) < 0;
}

}  // namespace berth::transport::verbs
