// Sending, receiving and waiting. Failures are put into words out of line, away from the fast path.
#include "runtime/api.hpp"

using namespace berth::runtime;
using berth::transport::MessageRequest;
using berth::transport::RankEndpoint;
using berth::transport::Timeout;

namespace {

MessageRequest& inside(berth_request* request) {
    return *reinterpret_cast<MessageRequest*>(request);
}

[[gnu::cold, gnu::noinline]] berth_status refuse(const berth_endpoint* endpoint, int peer,
                                                 uint64_t tag, const void* data, size_t size) {
    if (endpoint == nullptr) return report(Code::kInvalid, "the endpoint is NULL");
    if (data == nullptr && size != 0) return report(Code::kInvalid, "the buffer is NULL");
    if (tag > BERTH_MAX_TAG)
        return report({Code::kInvalid, fmt::format("tag {:#x} is above BERTH_MAX_TAG", tag)});
    return refuse_peer(*endpoint->inner, peer);
}

[[gnu::cold, gnu::noinline]] berth_status explain_timeout(
    const RankEndpoint& endpoint, std::span<MessageRequest* const> requests) {
    return report({Code::kTimeout,
                   "still waiting for " + endpoint.name(RankEndpoint::pending_peers(requests))});
}

[[gnu::always_inline]] inline bool acceptable(const berth_endpoint* endpoint, int peer,
                                              uint64_t tag, const void* data, size_t size) {
    return endpoint != nullptr && tag <= BERTH_MAX_TAG && (data != nullptr || size == 0) &&
           static_cast<unsigned>(peer) < static_cast<unsigned>(endpoint->inner->size());
}

[[gnu::always_inline]] inline berth_status start_send(berth_endpoint* endpoint, int peer,
                                                      uint64_t tag, const void* data, size_t size,
                                                      MessageRequest*& request) {
    if (!acceptable(endpoint, peer, tag, data, size))
        return refuse(endpoint, peer, tag, data, size);
    request = endpoint->inner->send(peer, tag, data, size);
    return request != nullptr ? BERTH_OK : refuse_more_requests();
}

[[gnu::always_inline]] inline berth_status start_receive(berth_endpoint* endpoint, int source,
                                                         uint64_t tag, uint64_t mask, void* buffer,
                                                         size_t size, bool awaited,
                                                         MessageRequest*& request) {
    if (!acceptable(endpoint, source == BERTH_ANY_SOURCE ? 0 : source, tag, buffer, size)) {
        return refuse(endpoint, source, tag, buffer, size);
    }
    request = endpoint->inner->receive(source, tag, mask, buffer, size, awaited);
    return request != nullptr ? BERTH_OK : refuse_more_requests();
}

[[gnu::always_inline]] inline void describe(const MessageRequest& request,
                                            berth_completion* completion) {
    if (completion == nullptr) return;
    *completion = {static_cast<berth_status>(request.code), request.peer,
                   users_tag(request.tag, request.extras), request.length};
}

// Frees a finished request. Its fields stay as they are until another is started.
[[gnu::always_inline]] inline berth_status collect(RankEndpoint& endpoint, MessageRequest& request,
                                                   berth_completion* completion) {
    describe(request, completion);
    endpoint.release(request);
    return request.code == Code::kOk ? BERTH_OK : explain(endpoint, request);
}

[[gnu::always_inline]] inline berth_status finish(berth_endpoint* endpoint, MessageRequest& request,
                                                  berth_completion* completion) {
    endpoint->inner->wait(request, berth::transport::kForever);
    return collect(*endpoint->inner, request, completion);
}

[[gnu::always_inline]] inline berth_status wait_for(berth_endpoint* endpoint,
                                                    berth_request** request, Timeout timeout,
                                                    berth_completion* completion) {
    if (endpoint == nullptr || request == nullptr || *request == nullptr) {
        return report(Code::kInvalid, "the endpoint or the request is NULL");
    }
    RankEndpoint& inner = *endpoint->inner;
    if (!inner.wait(inside(*request), timeout)) return BERTH_PENDING;
    return collect(inner, inside(std::exchange(*request, nullptr)), completion);
}

[[gnu::noinline]] berth_status send_and_wait(berth_endpoint* endpoint, int peer, uint64_t tag,
                                             const void* data, size_t size) {
    MessageRequest* started = nullptr;
    const berth_status status = start_send(endpoint, peer, tag, data, size, started);
    return started == nullptr ? status : finish(endpoint, *started, nullptr);
}

}  // namespace

berth_status berth_isend(berth_endpoint* endpoint, int peer, uint64_t tag, const void* data,
                         size_t size, berth_request** request) {
    return guarded([&] {
        if (request == nullptr) return report(Code::kInvalid, "berth_isend: request is NULL");
        MessageRequest* started = nullptr;
        const berth_status status = start_send(endpoint, peer, tag, data, size, started);
        *request = reinterpret_cast<berth_request*>(started);
        return status;
    });
}

berth_status berth_irecv(berth_endpoint* endpoint, int source, uint64_t tag, uint64_t mask,
                         void* buffer, size_t size, berth_request** request) {
    return guarded([&] {
        if (request == nullptr) return report(Code::kInvalid, "berth_irecv: request is NULL");
        MessageRequest* started = nullptr;
        const berth_status status =
            start_receive(endpoint, source, tag, mask, buffer, size, false, started);
        *request = reinterpret_cast<berth_request*>(started);
        return status;
    });
}

berth_status berth_send(berth_endpoint* endpoint, int peer, uint64_t tag, const void* data,
                        size_t size) {
    return guarded([&] {
        const bool sent = acceptable(endpoint, peer, tag, data, size) &&
                          endpoint->inner->send_at_once(peer, tag, data, size);
        return sent ? BERTH_OK : send_and_wait(endpoint, peer, tag, data, size);
    });
}

berth_status berth_recv(berth_endpoint* endpoint, int source, uint64_t tag, uint64_t mask,
                        void* buffer, size_t size, berth_completion* completion) {
    return guarded([&] {
        MessageRequest* started = nullptr;
        const berth_status status =
            start_receive(endpoint, source, tag, mask, buffer, size, true, started);
        return started == nullptr ? status : finish(endpoint, *started, completion);
    });
}

berth_status berth_wait(berth_endpoint* endpoint, berth_request** request, int64_t timeout_us,
                        berth_completion* completion) {
    return guarded([&] {
        const berth_status status = wait_for(endpoint, request, Timeout(timeout_us), completion);
        if (status != BERTH_PENDING) return status;
        MessageRequest* const pending = &inside(*request);
        return explain_timeout(*endpoint->inner, {&pending, 1});
    });
}

berth_status berth_test(berth_endpoint* endpoint, berth_request** request,
                        berth_completion* completion) {
    return guarded([&] { return wait_for(endpoint, request, Timeout(0), completion); });
}

berth_status berth_wait_all(berth_endpoint* endpoint, size_t count, berth_request** requests,
                            int64_t timeout_us, berth_completion* completions) {
    return guarded([&] {
        if (endpoint == nullptr || (requests == nullptr && count != 0)) {
            return report(Code::kInvalid, "berth_wait_all: an argument is NULL");
        }
        RankEndpoint& inner = *endpoint->inner;
        const std::span all(reinterpret_cast<MessageRequest**>(requests), count);
        if (!inner.wait_all(all, Timeout(timeout_us))) return explain_timeout(inner, all);
        const MessageRequest* failed = nullptr;
        for (size_t i = 0; i < count; ++i) {
            MessageRequest* request = std::exchange(all[i], nullptr);
            if (completions != nullptr) completions[i] = {BERTH_OK};
            if (request == nullptr) continue;
            describe(*request, completions == nullptr ? nullptr : &completions[i]);
            inner.release(*request);
            if (request->code != Code::kOk && failed == nullptr) failed = request;
        }
        return failed == nullptr ? BERTH_OK : explain(inner, *failed);
    });
}

berth_status berth_cancel(berth_endpoint* endpoint, berth_request* request) {
    return guarded([&] {
        if (endpoint == nullptr || request == nullptr)
            return report(Code::kInvalid, "berth_cancel: an argument is NULL");
        endpoint->inner->cancel(inside(request));
        return BERTH_OK;
    });
}

berth_status berth_progress(berth_endpoint* endpoint) {
    return guarded([&] {
        if (endpoint == nullptr)
            return report(Code::kInvalid, "berth_progress: the endpoint is NULL");
        endpoint->inner->poll();
        return BERTH_OK;
    });
}

berth_status berth_barrier(berth_endpoint* endpoint, int64_t timeout_us) {
    return guarded([&] {
        if (endpoint == nullptr)
            return report(Code::kInvalid, "berth_barrier: the endpoint is NULL");
        if (!endpoint->session)
            return report(Code::kInvalid,
                          "berth_barrier: the endpoint opened alone, and is in no job");
        return status_of(endpoint->session->barrier().run(Timeout(timeout_us)));
    });
}
