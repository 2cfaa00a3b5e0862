// The address of an endpoint that opened alone, and which transport joins two of them. No I/O.
#pragma once

#include <array>
#include <optional>

#include "runtime/settings.hpp"
#include "transport/tcp/socket.hpp"

namespace berth::runtime {

// libfabric's users allow a name 64 bytes, and the provider needs one of them.
using PackedAddress = std::array<char, 63>;

struct AloneAddress {
    static constexpr int kNoRank = (1 << 24) - 1;

    uint64_t secret = 0;  // Random. Whoever has it may send to the endpoint.
    int rank = kNoRank;   // The launcher's number for the process. It serves only to name it.
    uint16_t node = 0;    // A hash of the host's name.
    Kinds kinds;

    uint32_t shm_domain = 0;  // Equal where two processes can attach each other's segments.
    int32_t shm_segment = 0;
    uint64_t psm2_id = 0;
    uint16_t psm2_key = 0;  // Equal where two may meet over PSM2.
    uint32_t queue_pair = 0;
    uint16_t lid = 0;
    uint16_t mtu = 0;
    std::array<uint8_t, 16> gid{};
    // Where it listens for TCP, if `kinds` has that, and for questions about stalls.
    std::optional<transport::tcp::Place> place;

    // Takes what that transport's address() gave, and gives it back.
    void set(Kind kind, std::string_view transports_address);
    std::string get(Kind kind) const;
};

// CRC-16/CCITT-FALSE. Unlike a hash, it finds every change of one byte, or of up to three bits.
uint16_t checksum(std::string_view bytes);
uint16_t node_hash(std::string_view host_name);

// An IPv6 place is left out where it does not fit, which is beside verbs and PSM2 together, or
// verbs and shared memory.
PackedAddress pack(AloneAddress address);
// kInvalid for anything that pack() did not make.
FaultOr<AloneAddress> unpack(std::string_view bytes);

inline std::string_view view(const PackedAddress& packed) {
    return {packed.data(), packed.size()};
}

// What it takes to ask that endpoint about a stall, and to name it. Its secret is derived from the
// real one, which it does not reveal, so it may be handed on.
AloneAddress contact_of(const AloneAddress& address);

// Both ends arrive at the same one.
std::optional<Kind> route_between(const AloneAddress& one, const AloneAddress& other);

}  // namespace berth::runtime
