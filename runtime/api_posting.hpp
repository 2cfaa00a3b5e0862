// What the calls that post a request with a user's pointer share.
#pragma once

#include "runtime/api.hpp"

namespace berth::runtime {

struct Posting {
    berth_endpoint* endpoint;
    std::span<const iovec> parts;
    void* user;
    berth_request** request;  // May be null.
};

inline bool has_peer(const transport::RankEndpoint& endpoint, int peer) {
    return static_cast<unsigned>(peer) < static_cast<unsigned>(endpoint.size());
}

// Nothing if they are not all buffers, or are too many.
[[gnu::always_inline]] inline std::optional<size_t> total_size(std::span<const iovec> parts) {
    if (parts.size() > BERTH_MAX_PARTS || (parts.data() == nullptr && !parts.empty()))
        return std::nullopt;
    size_t size = 0;
    for (const iovec& part : parts) {
        if ((part.iov_base == nullptr && part.iov_len != 0) ||
            __builtin_add_overflow(size, part.iov_len, &size))
            return std::nullopt;
    }
    return size;
}

// Makes a request with those buffers, and hands it to `start`.
template <class Start>
[[gnu::always_inline]] inline berth_status post(const Posting& posting, int peer, uint64_t tag,
                                                transport::Staging::Way way, Start start) {
    const std::optional<size_t> size = total_size(posting.parts);
    if (!size)
        return report(Code::kInvalid, "a buffer is NULL, or there are more than BERTH_MAX_PARTS");
    transport::RankEndpoint& endpoint = *posting.endpoint->inner;
    transport::MessageRequest* request = endpoint.make_listed_request(peer, tag, posting.user);
    if (request == nullptr) return refuse_more_requests();
    if (posting.parts.size() == 1) [[likely]] {
        request->data = static_cast<std::byte*>(posting.parts[0].iov_base);
        request->size = request->length = *size;
    } else if (*size != 0 && !endpoint.staging().stage(*request, posting.parts, *size, way)) {
        request->fail(Code::kExhausted);
        endpoint.release(*request);
        return report(Code::kExhausted, "out of memory for a copy of the buffers");
    }
    if (posting.request != nullptr) *posting.request = reinterpret_cast<berth_request*>(request);
    start(*request);
    return BERTH_OK;
}

}  // namespace berth::runtime
