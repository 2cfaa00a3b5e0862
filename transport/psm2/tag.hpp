// Berth's use of PSM2's 96-bit tag: the message's own 64 bits, then three flags and a word of 29.
//
// In a job's endpoint the word names the source, so that libpsm2 can match a receive before the two
// are connected. An endpoint that opened alone knows the source by its PSM2 address, and the word
// holds the message's extras if they are small enough.
#pragma once

#include <psm2.h>
#include <psm2_mq.h>

#include <cstdint>

#include "transport/request.hpp"

namespace berth::transport::psm2_tag {

inline constexpr uint32_t kWord = (1U << 29) - 1;
// In a job's word: its lane is not 0, so no receive that libpsm2 matches may take it.
inline constexpr uint32_t kInLane = 1U << 28;
inline constexpr uint32_t kSource = kInLane - 1;
inline constexpr int kImmediateBits = 15;
// An empty message that stands for a large one, and is matched in its place.
inline constexpr uint32_t kStandIn = 1U << 29;
// These follow a stand-in, and no user's receive matches them.
inline constexpr uint32_t kDescriptor = 1U << 30;
inline constexpr uint32_t kPiece = 1U << 31;
inline constexpr uint32_t kHidden = kDescriptor | kPiece;

inline bool fits_word(const Extras& extras) {
    return !extras.synchronous() && extras.immediate >> kImmediateBits == 0;
}
inline int word_of(const Extras& extras) {
    return static_cast<int>(extras.lane << kImmediateBits | extras.immediate);
}
inline Extras extras_in(const psm2_mq_tag_t& tag) {
    return {(tag.tag2 & kWord) >> kImmediateBits, tag.tag2 & ((1U << kImmediateBits) - 1)};
}

inline psm2_mq_tag_t make(uint64_t tag, int word, uint32_t flags = 0) {
    psm2_mq_tag_t made;
    made.tag0 = static_cast<uint32_t>(tag);
    made.tag1 = static_cast<uint32_t>(tag >> 32);
    made.tag2 = static_cast<uint32_t>(word) | flags;
    return made;
}

inline uint64_t own_bits(const psm2_mq_tag_t& tag) {
    return uint64_t{tag.tag1} << 32 | tag.tag0;
}

}  // namespace berth::transport::psm2_tag
