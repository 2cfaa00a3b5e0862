// Berth's use of PSM2's 96-bit tag: the message's own 64 bits, then the source and two flags.
#pragma once

#include <psm2.h>
#include <psm2_mq.h>

#include <cstdint>

namespace berth::transport::psm2_tag {

inline constexpr uint32_t kSource = (1U << 29) - 1;
// An empty message that stands for a large one, and is matched in its place.
inline constexpr uint32_t kStandIn = 1U << 29;
// These follow a stand-in, and no user's receive matches them.
inline constexpr uint32_t kDescriptor = 1U << 30;
inline constexpr uint32_t kPiece = 1U << 31;
inline constexpr uint32_t kHidden = kDescriptor | kPiece;

inline psm2_mq_tag_t make(uint64_t tag, int source, uint32_t flags = 0) {
    psm2_mq_tag_t made;
    made.tag0 = static_cast<uint32_t>(tag);
    made.tag1 = static_cast<uint32_t>(tag >> 32);
    made.tag2 = static_cast<uint32_t>(source) | flags;
    return made;
}

inline uint64_t own_bits(const psm2_mq_tag_t& tag) {
    return uint64_t{tag.tag1} << 32 | tag.tag0;
}

}  // namespace berth::transport::psm2_tag
