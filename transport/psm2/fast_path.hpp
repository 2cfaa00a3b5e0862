// The PSM2 transport's path for a small message, here so that it is inlined into the API.
#pragma once

#include <algorithm>

#include "transport/psm2/psm2.hpp"
#include "transport/psm2/request_state.hpp"
#include "transport/psm2/tag.hpp"

namespace berth::transport {

// No message that libpsm2 matches for a user is anywhere near as long.
inline uint32_t psm2_room(size_t bytes) {
    return static_cast<uint32_t>(std::min<size_t>(bytes, INT32_MAX));
}

[[gnu::always_inline]] inline bool Psm2::send_at_once(int peer, uint64_t tag,
                                                      std::span<const std::byte> bytes) {
    // libpsm2 copies this much into its send descriptor, so the blocking call is the cheaper one.
    constexpr size_t kImmediateBytes = 64;
    psm2_epaddr_t address = addresses_[static_cast<size_t>(peer)];
    if (address == nullptr || busy_ || bytes.size() > kImmediateBytes) return false;
    // The word of a bare message is 0 from an endpoint that opened alone, and so is its rank.
    psm2_mq_tag_t whole = psm2_tag::make(tag, wiring_.rank);
    return calls_.mq_send2(queue_, address, 0, &whole, bytes.data(),
                           static_cast<uint32_t>(bytes.size())) == PSM2_OK;
}

[[gnu::always_inline]] inline void Psm2::start_receive(MessageRequest& receive,
                                                       psm2_epaddr_t source, psm2_mq_tag_t tag,
                                                       psm2_mq_tag_t mask,
                                                       std::span<std::byte> into) {
    if (calls_.mq_irecv2(queue_, source, &tag, &mask, 0, into.data(), psm2_room(into.size()),
                         &receive, psm2_handle(receive)) != PSM2_OK) {
        fail(receive, Code::kSystem);
    }
}

[[gnu::always_inline]] inline bool Psm2::post(MessageRequest& receive) {
    if (receive.peer == kAnySource || pulling_ || busy_ || inbox_.has_waiting()) [[unlikely]] {
        post_slowly(receive);
        return false;
    }
    post_to_libpsm2(receive);
    return true;
}

[[gnu::always_inline]] inline void Psm2::post_to_libpsm2(MessageRequest& receive) {
    receive.scratch[kPsm2State] = kPsm2Posted;
    receive.scratch[kPsm2Turn] = ++turn_;
    start_receive(receive, PSM2_MQ_ANY_ADDR, psm2_tag::make(receive.tag, receive.peer),
                  psm2_tag::make(receive.mask, 0, psm2_tag::kWord | psm2_tag::kHidden),
                  {receive.data, receive.size});
}

[[gnu::always_inline]] inline bool Psm2::take_completion() {
    psm2_mq_req_t handle;
    if (calls_.mq_ipeek_dequeue(queue_, &handle) != PSM2_OK) return false;
    const psm2_mq_req_user& done = psm2_view(handle);
    auto* request = static_cast<MessageRequest*>(done.context);
    if (request != nullptr && request->scratch[kPsm2State] == kPsm2Posted &&
        done.error_code == PSM2_OK && (done.tag.tag2 & psm2_tag::kStandIn) == 0) [[likely]] {
        request->tag = psm2_tag::own_bits(done.tag);
        request->length = done.send_msglen;
        request->finish(Code::kOk);
    } else if (request != nullptr) {
        complete_slowly(*request, done);
    }
    calls_.mq_req_free(queue_, handle);
    active_ = true;
    return true;
}

[[gnu::always_inline]] inline bool Psm2::poll() {
    if (busy_ || pulling_) [[unlikely]] {
        return progress_slowly();
    }
    return take_completion();
}

}  // namespace berth::transport
