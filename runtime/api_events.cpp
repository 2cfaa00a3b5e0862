// Messages with whole envelopes, probing, and waiting for whichever request finishes first.
#include "runtime/api_posting.hpp"

using namespace berth::runtime;
using berth::transport::Envelope;
using berth::transport::Extras;
using berth::transport::Inbox;
using berth::transport::kInternalTag;
using berth::transport::MessageRequest;
using berth::transport::RankEndpoint;
using berth::transport::Staging;
namespace lanes = berth::transport::lanes;

static_assert(BERTH_MAX_LANE == lanes::kUsers);
static_assert(BERTH_TRY_SEND_BYTES == berth::transport::Transport::kMaxImmediateBytes);

namespace {

constexpr uint64_t high_tag_lane(uint64_t tag) {
    return tag / kInternalTag * lanes::kHighTag;
}

[[gnu::always_inline]] inline berth_status check(const berth_endpoint* endpoint,
                                                 const berth_envelope* envelope) {
    if (endpoint == nullptr || envelope == nullptr)
        return report(Code::kInvalid, "the endpoint or the envelope is NULL");
    if (envelope->lane > BERTH_MAX_LANE)
        return report(Code::kInvalid, "the lane is above BERTH_MAX_LANE");
    return has_peer(*endpoint->inner, envelope->peer)
               ? BERTH_OK
               : refuse_peer(*endpoint->inner, envelope->peer);
}

[[gnu::always_inline]] inline berth_status check(const berth_endpoint* endpoint,
                                                 const berth_filter* filter) {
    if (endpoint == nullptr || filter == nullptr)
        return report(Code::kInvalid, "the endpoint or the filter is NULL");
    if (filter->lane > BERTH_MAX_LANE)
        return report(Code::kInvalid, "the lane is above BERTH_MAX_LANE");
    const bool known =
        filter->source == BERTH_ANY_SOURCE || has_peer(*endpoint->inner, filter->source);
    return known ? BERTH_OK : refuse_peer(*endpoint->inner, filter->source);
}

Extras extras_of(const berth_envelope& envelope) {
    return {envelope.lane | high_tag_lane(envelope.tag), envelope.immediate};
}

void aim(MessageRequest& receive, const berth_filter& filter) {
    receive.mask = filter.mask | kInternalTag;
    receive.extras.lane = filter.lane | high_tag_lane(filter.tag);
    receive.lane_mask = static_cast<uint16_t>((~filter.ignored_lane_bits & lanes::kUsers) |
                                              high_tag_lane(filter.mask) | lanes::kLibrary);
}

berth_event event_of(void* user, Code code, const Envelope& envelope) {
    return {user,
            static_cast<berth_status>(code),
            {envelope.source, static_cast<uint32_t>(envelope.extras.lane & lanes::kUsers),
             users_tag(envelope.tag, envelope.extras), envelope.extras.immediate},
            envelope.length};
}

}  // namespace

berth_status berth_try_send(berth_endpoint* endpoint, const berth_envelope* envelope,
                            const void* data, size_t size) {
    return guarded([&] {
        if (const berth_status refused = check(endpoint, envelope)) return refused;
        if (size > BERTH_TRY_SEND_BYTES || (data == nullptr && size != 0))
            return report(Code::kInvalid,
                          "berth_try_send: the buffer is NULL, or above BERTH_TRY_SEND_BYTES");
        const Code code = endpoint->inner->try_send(envelope->peer, envelope->tag & ~kInternalTag,
                                                    extras_of(*envelope),
                                                    {static_cast<const std::byte*>(data), size});
        if (code == Code::kPeerDead)
            return report({code, endpoint->inner->explain_loss(envelope->peer)});
        return static_cast<berth_status>(code);
    });
}

berth_status berth_post_send(berth_endpoint* endpoint, const berth_envelope* envelope,
                             const iovec* parts, size_t count, unsigned flags, void* user,
                             berth_request** request) {
    return guarded([&] {
        if (const berth_status refused = check(endpoint, envelope)) return refused;
        if ((flags & ~unsigned{BERTH_SYNCHRONOUS}) != 0)
            return report(Code::kInvalid, "berth_post_send: a flag is unknown");
        return post({endpoint, {parts, count}, user, request}, envelope->peer,
                    envelope->tag & ~kInternalTag, Staging::Way::kOut, [&](MessageRequest& send) {
                        send.extras = extras_of(*envelope);
                        if (flags != 0) send.extras.lane |= lanes::kSynchronous;
                        endpoint->inner->start_send(send);
                    });
    });
}

berth_status berth_post_recv(berth_endpoint* endpoint, const berth_filter* filter,
                             const iovec* parts, size_t count, void* user,
                             berth_request** request) {
    return guarded([&] {
        if (const berth_status refused = check(endpoint, filter)) return refused;
        return post({endpoint, {parts, count}, user, request}, filter->source,
                    filter->tag & ~kInternalTag, Staging::Way::kIn, [&](MessageRequest& receive) {
                        aim(receive, *filter);
                        endpoint->inner->start_receive(receive);
                    });
    });
}

berth_status berth_probe(berth_endpoint* endpoint, const berth_filter* filter, berth_event* found,
                         berth_message** claim) {
    return guarded([&] {
        if (const berth_status refused = check(endpoint, filter)) return refused;
        RankEndpoint& inner = *endpoint->inner;
        MessageRequest receive{.peer = filter->source, .tag = filter->tag & ~kInternalTag};
        aim(receive, *filter);
        Inbox::Waiting* message = inner.probe(receive);
        if (message == nullptr) {
            if (filter->source == BERTH_ANY_SOURCE || !inner.is_gone(filter->source))
                return BERTH_PENDING;
            return report({Code::kPeerDead, inner.explain_loss(filter->source)});
        }
        if (found != nullptr) *found = event_of(nullptr, Code::kOk, message->envelope);
        if (claim == nullptr) return BERTH_OK;
        inner.inbox().set_aside(*message);
        *claim = reinterpret_cast<berth_message*>(message);
        return BERTH_OK;
    });
}

berth_status berth_post_claimed(berth_endpoint* endpoint, berth_message* message,
                                const iovec* parts, size_t count, void* user,
                                berth_request** request) {
    return guarded([&] {
        const auto* claimed = reinterpret_cast<const Inbox::Waiting*>(message);
        if (endpoint == nullptr || !endpoint->inner->inbox().is_set_aside(claimed))
            return report(Code::kInvalid,
                          "berth_post_claimed: this endpoint has no such claimed message");
        return post({endpoint, {parts, count}, user, request}, 0, 0, Staging::Way::kIn,
                    [&](MessageRequest& receive) {
                        receive.mask = kInternalTag;
                        endpoint->inner->inbox().receive_set_aside(claimed, receive);
                    });
    });
}

berth_status berth_wait_any(berth_endpoint* endpoint, berth_event* events, size_t room,
                            size_t* count, int64_t timeout_us) {
    return guarded([&] {
        if (endpoint == nullptr || events == nullptr || count == nullptr || room == 0)
            return report(Code::kInvalid,
                          "berth_wait_any: an argument is NULL, or there is no room for an event");
        RankEndpoint& inner = *endpoint->inner;
        *count = 0;
        if (timeout_us <= 0) {
            inner.poll();
            if (inner.next_finished() == nullptr) return BERTH_PENDING;
        } else if (!inner.wait_any(berth::transport::Timeout(timeout_us))) {
            return report(Code::kTimeout, "no request has finished");
        }
        size_t taken = 0;
        for (MessageRequest* each = nullptr;
             taken < room && (each = inner.next_finished()) != nullptr;) {
            events[taken++] = event_of(each->user, each->code,
                                       {each->peer, each->tag, each->length, each->extras});
            inner.release(*each);
            if (each->code == Code::kOk) continue;
            explain(inner, *each);
            break;
        }
        *count = taken;
        return BERTH_OK;
    });
}

berth_status berth_idle(berth_endpoint* endpoint, int may_sleep) {
    return guarded([&] {
        if (endpoint == nullptr) return report(Code::kInvalid, "berth_idle: the endpoint is NULL");
        endpoint->inner->rest(may_sleep != 0);
        return BERTH_OK;
    });
}

berth_status berth_arm(berth_endpoint* endpoint, int* fd) {
    return guarded([&] {
        if (endpoint == nullptr || fd == nullptr)
            return report(Code::kInvalid, "berth_arm: an argument is NULL");
        const auto armed = endpoint->inner->arm();
        *fd = armed.value_or(-1);
        return armed ? BERTH_OK : report(armed.error());
    });
}
