#include "pmi_server/wire/pmix_framer.hpp"

#include <arpa/inet.h>

#include <cstring>
#include <utility>

namespace berth::pmi {
namespace {

// The client's index and a tag, then the body's length in network order, padded to a size_t.
constexpr size_t kPmixTagOffset = 4;
constexpr size_t kPmixLengthOffset = 8;
constexpr size_t kPmixHeaderBytes = kPmixLengthOffset + sizeof(size_t);

uint32_t header_field(std::string_view header, size_t offset) {
    uint32_t field = 0;
    std::memcpy(&field, header.data() + offset, sizeof field);
    return ntohl(field);
}

}  // namespace

std::optional<uint32_t> PmixFramer::tag_of(std::string_view header) {
    if (header.size() != kPmixHeaderBytes) return std::nullopt;
    return header_field(header, kPmixTagOffset);
}

Result<> PmixFramer::feed(std::string_view bytes, const OnMessage& on_message) {
    while (!bytes.empty()) {
        const bool in_header = header_.size() < kPmixHeaderBytes;
        const auto piece =
            bytes.substr(0, in_header ? kPmixHeaderBytes - header_.size() : remaining_);
        bytes.remove_prefix(piece.size());
        if (in_header) {
            header_ += piece;
            if (header_.size() < kPmixHeaderBytes) return {};
            remaining_ = header_field(header_, kPmixLengthOffset);
            if (remaining_ > kMaxMessageBytes) {
                return fail("its {} bytes pass the limit of {}", remaining_, kMaxMessageBytes);
            }
        } else {
            body_ += piece.substr(0, kKeptBytes - body_.size());
            remaining_ -= piece.size();
        }
        if (remaining_ > 0) continue;
        on_message(header_field(std::exchange(header_, {}), kPmixTagOffset),
                   std::exchange(body_, {}));
    }
    return {};
}

}  // namespace berth::pmi
