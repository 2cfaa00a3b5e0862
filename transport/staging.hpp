// Vectors of buffers. A transport moves one run of bytes, so a vector of several goes through a
// copy.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "transport/copy.hpp"
#include "transport/request.hpp"

namespace berth::transport {

class Staging {
  public:
    enum class Way { kOut, kIn };

    // Gives the request a buffer that stands for `parts`, which hold `size` bytes in all. False if
    // there is no memory for it.
    bool stage(MessageRequest& request, std::span<const iovec> parts, size_t size, Way way) {
        Copy copy{std::unique_ptr<std::byte[]>(new (std::nothrow) std::byte[size]), {}};
        std::byte* const start = copy.bytes.get();
        if (start == nullptr) return false;
        if (way == Way::kIn) {
            copy.destinations.assign(parts.begin(), parts.end());
        } else {
            std::byte* to = start;
            for (const iovec& part : parts) {
                copy_bytes(to, static_cast<const std::byte*>(part.iov_base), part.iov_len);
                to += part.iov_len;
            }
        }
        copies_.emplace(&request, std::move(copy));
        request.data = start;
        request.size = request.length = size;
        request.staged = true;
        return true;
    }

    // Hands over what has been received, and frees the buffer.
    void finish(const MessageRequest& request) {
        const auto copy = copies_.extract(&request);
        if (request.code != Code::kOk && request.code != Code::kTruncated) return;
        std::span<const std::byte> left(request.data, request.wanted());
        for (const iovec& part : copy.mapped().destinations) {
            const size_t count = std::min(part.iov_len, left.size());
            copy_bytes(static_cast<std::byte*>(part.iov_base), left.data(), count);
            left = left.subspan(count);
        }
    }

  private:
    struct Copy {
        std::unique_ptr<std::byte[]> bytes;
        std::vector<iovec> destinations;
    };

    std::unordered_map<const MessageRequest*, Copy> copies_;
};

}  // namespace berth::transport
