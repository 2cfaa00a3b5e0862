// Berth's use of PSM2's 96-bit tag: the message's own 64 bits, then the source and a few flags.
//
// libpsm2 counts lengths in 32 bits, so a very long message goes as a series of pieces. The first
// is matched like any message. The others are matched by their source and series alone.
#pragma once

#include <psm2.h>
#include <psm2_mq.h>

#include <cstddef>
#include <cstdint>

namespace berth::transport::psm2_tag {

inline constexpr uint32_t kSource = (1U << 24) - 1;
inline constexpr uint32_t kLaterPiece = 1U << 24;
inline constexpr uint32_t kMorePieces = 1U << 25;
inline constexpr int kSeriesShift = 26;
inline constexpr size_t kPieceBytes = size_t{256} << 20;

inline psm2_mq_tag_t make(uint64_t tag, uint32_t source_and_flags) {
    psm2_mq_tag_t made;
    made.tag0 = static_cast<uint32_t>(tag);
    made.tag1 = static_cast<uint32_t>(tag >> 32);
    made.tag2 = source_and_flags;
    return made;
}

inline uint64_t own_bits(const psm2_mq_tag_t& tag) {
    return uint64_t{tag.tag1} << 32 | tag.tag0;
}

}  // namespace berth::transport::psm2_tag
