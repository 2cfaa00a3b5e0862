#include "pmi_server/wire/pmix_framer.hpp"

#include <arpa/inet.h>

#include <cstring>
#include <utility>

namespace berth::pmi {
namespace {

// The client's index and a tag, then the body's length in network order, padded to a size_t.
constexpr size_t kPmixLengthOffset = 8;
constexpr size_t kPmixHeaderBytes = kPmixLengthOffset + sizeof(size_t);

}  // namespace

Result<> PmixFramer::feed(std::string_view bytes,
                          const std::function<void(std::string_view)>& on_message) {
    while (!bytes.empty()) {
        const bool in_header = header_.size() < kPmixHeaderBytes;
        const auto piece =
            bytes.substr(0, in_header ? kPmixHeaderBytes - header_.size() : remaining_);
        bytes.remove_prefix(piece.size());
        if (in_header) {
            header_ += piece;
            if (header_.size() < kPmixHeaderBytes) return {};
            uint32_t length = 0;
            std::memcpy(&length, header_.data() + kPmixLengthOffset, sizeof length);
            remaining_ = ntohl(length);
            if (remaining_ > kMaxMessageBytes) {
                return fail("its {} bytes pass the limit of {}", remaining_, kMaxMessageBytes);
            }
        } else {
            body_ += piece.substr(0, kKeptBytes - body_.size());
            remaining_ -= piece.size();
        }
        if (remaining_ > 0) continue;
        header_.clear();
        on_message(std::exchange(body_, {}));
    }
    return {};
}

}  // namespace berth::pmi
