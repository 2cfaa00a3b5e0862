#include "runtime/provider/core.hpp"

#include <algorithm>
#include <cstdio>

namespace berth::provider {
namespace {

using namespace std::chrono_literals;

// In MPI_Finalize, a rank may outlive one from which it still has a receive posted. And when a rank
// has crashed, its launcher's word is more use than an error from each of the others.
constexpr auto kOrphanGrace = 5s;
// For a receive that a message has matched, as its endpoint closes.
constexpr auto kClosingWait = 5s;
constexpr size_t kEventsAtOnce = 32;
constexpr int kSpinsPerYield = 200;
// Where the next message starts in a buffer of FI_MULTI_RECV.
constexpr size_t kMultiAlignment = 8;

bool writes_locally(const Operation& operation) {
    return (operation.flags & (FI_RECV | FI_READ)) != 0;
}

}  // namespace

Core& core = *new Core;

void CoreLock::wait() {
    ++waiters_;
    for (int spins = 1;
         held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);
         ++spins) {
        if (spins % kSpinsPerYield == 0) ::sched_yield();
    }
    --waiters_;
}

int Core::open() {
    const std::lock_guard held(opening_);
    if (domains_ == 0) {
        const berth_status status =
            berth_endpoint_open_alone(BERTH_AS_RANK | BERTH_FOR_MPI, nullptr, &handle_);
        if (status != BERTH_OK) return -complain(status);
    }
    ++domains_;
    return 0;
}

void Core::close() {
    const std::lock_guard held(opening_);
    if (--domains_ != 0) return;
    berth_endpoint_close(std::exchange(handle_, nullptr));
    one_sided_in_flight = 0;
    orphans_.clear();
    operations_.clear();
    free_ = nullptr;
}

// Numbers go round, so that a message for an endpoint that has closed does not reach the next one.
int Core::enrol(FiEndpoint& endpoint) {
    for (size_t tried = 0; tried < kMaxEndpoints; ++tried) {
        endpoint.number = next_number_++ % kMaxEndpoints;
        if (endpoints_[endpoint.number] != nullptr) continue;
        endpoints_[endpoint.number] = &endpoint;
        return 0;
    }
    return -complain(BERTH_ERR_EXHAUSTED, "this process has 32 endpoints open, which is the limit");
}

void Core::dismiss(FiEndpoint& endpoint) {
    endpoints_[endpoint.number] = nullptr;
    endpoint.multi_receives.clear();
    for (const auto& [context, claim] : endpoint.claims)
        berth_post_claimed(handle_, claim.message, nullptr, 0, nullptr, nullptr);
    std::erase_if(orphans_,
                  [&](const Orphan& each) { return each.operation->endpoint == &endpoint; });
    std::vector<const Operation*> writing;
    for (Operation& operation : operations_) {
        if (operation.endpoint != &endpoint) continue;
        operation.endpoint = nullptr;
        if (operation.request == nullptr) {
            give_back(operation);
        } else if (writes_locally(operation)) {
            berth_cancel(handle_, operation.request);
            writing.push_back(&operation);
        }
    }
    // The program may free its buffers next.
    for (const auto end = Clock::now() + kClosingWait; !writing.empty() && Clock::now() < end;) {
        if (!progress()) idle(true);
        std::erase_if(writing, [](const Operation* each) { return each->request == nullptr; });
    }
}

bool Core::progress() {
    std::array<berth_event, kEventsAtOnce> events;
    size_t count = 0;
    berth_wait_any(handle_, events.data(), events.size(), &count, 0);
    for (const berth_event& event : std::span(events).first(count)) take_event(event);
    if (!orphans_.empty()) [[unlikely]] {
        fail_orphans();
    }
    return count != 0;
}

[[gnu::always_inline]] inline void Core::take_event(const berth_event& event) {
    if (event.user == nullptr) return;
    Operation& operation = *static_cast<Operation*>(event.user);
    operation.request = nullptr;
    if ((operation.flags & (FI_READ | FI_WRITE)) != 0) --one_sided_in_flight;
    if (operation.endpoint == nullptr) return give_back(operation);
    // What finish() would do, for the usual receive.
    if (event.status == BERTH_OK && (operation.flags & (FI_RECV | FI_MULTI_RECV)) == FI_RECV) {
        FiEndpoint& endpoint = *operation.endpoint;
        Completion completion =
            describe_message(endpoint, operation.context, operation.flags, event);
        completion.entry.buf = operation.buffer.iov_base;
        report(endpoint, FI_RECV | (operation.flags & FI_COMPLETION), completion);
        return give_back(operation);
    }
    if (event.status == BERTH_ERR_PEER_DEAD && (operation.flags & FI_RECV) != 0) [[unlikely]] {
        return orphans_.push_back(
            {&operation, Clock::now() + kOrphanGrace, berth_last_error()->message});
    }
    finish(operation, event, event.status == BERTH_OK ? 0 : complain(event.status));
}

void Core::fail_orphans() {
    while (!orphans_.empty() && Clock::now() >= orphans_.front().due) {
        const Orphan orphan = std::move(orphans_.front());
        orphans_.pop_front();
        finish(*orphan.operation, {.status = BERTH_ERR_PEER_DEAD},
               complain(BERTH_ERR_PEER_DEAD, orphan.reason.c_str()));
    }
}

void Core::finish(Operation& operation, const berth_event& event, int error) {
    FiEndpoint& endpoint = *operation.endpoint;
    const uint64_t flags = operation.flags;
    const bool is_receive = (flags & FI_RECV) != 0;
    Completion completion = is_receive ? describe_message(endpoint, operation.context, flags, event)
                                       : Completion{{operation.context, flags & ~FI_COMPLETION}};
    if (is_receive) completion.entry.buf = operation.buffer.iov_base;
    if (error != 0) [[unlikely]] {
        completion.entry.len = error == FI_ETRUNC ? operation.buffer.iov_len : 0;
        completion.cut_off = error == FI_ETRUNC ? event.length - operation.buffer.iov_len : 0;
        completion.error = error;
        completion.status = event.status;
    }
    if ((flags & FI_MULTI_RECV) != 0) return finish_multi_receive(operation, completion);
    give_back(operation);
    report(endpoint, flags, completion);
}

berth_status Core::post_multi_receive(Operation& operation) {
    return berth_post_recv(handle_, &operation.filter, &operation.buffer, 1, &operation,
                           &operation.request);
}

// Such a buffer is a row of receives, each for the room that is left.
void Core::finish_multi_receive(Operation& operation, Completion completion) {
    FiEndpoint& endpoint = *operation.endpoint;
    iovec& buffer = operation.buffer;
    const size_t used = std::min(
        buffer.iov_len, (completion.entry.len + kMultiAlignment - 1) & ~(kMultiAlignment - 1));
    buffer = {static_cast<std::byte*>(buffer.iov_base) + used, buffer.iov_len - used};
    const bool goes_on = completion.error == 0 && !operation.is_cancelled &&
                         buffer.iov_len >= std::max<size_t>(endpoint.least_multi_room, 1) &&
                         post_multi_receive(operation) == BERTH_OK;
    if (goes_on) return report(endpoint, operation.flags, completion);

    completion.entry.flags |= FI_MULTI_RECV;
    report(endpoint, operation.flags | FI_COMPLETION, completion);
    std::erase(endpoint.multi_receives, &operation);
    give_back(operation);
    if (endpoint.multi_receives.empty()) return;
    Operation& next = *endpoint.multi_receives.front();
    const bool is_orphan = std::ranges::count(orphans_, &next, &Orphan::operation) != 0;
    if (next.request != nullptr || is_orphan) return;
    if (const berth_status status = post_multi_receive(next))
        finish(next, {.status = status}, complain(status));
}

int Core::cancel(FiEndpoint& endpoint, void* context) {
    for (Operation& operation : operations_) {
        if (operation.endpoint != &endpoint || operation.context != context ||
            (operation.flags & FI_RECV) == 0)
            continue;
        cancel(operation);
        return 0;
    }
    // It has finished, or is no receive. Either way its completion comes.
    return 0;
}

void Core::cancel(Operation& operation) {
    operation.is_cancelled = true;
    if (operation.request != nullptr) {
        berth_cancel(handle_, operation.request);
        return;
    }
    std::erase_if(orphans_, [&](const Orphan& each) { return each.operation == &operation; });
    finish(operation, {.status = BERTH_ERR_CANCELLED}, FI_ECANCELED);
}

int Core::complain(berth_status status, const char* reason) {
    if (status == BERTH_ERR_TRUNCATED) return FI_ETRUNC;
    if (status == BERTH_ERR_CANCELLED) return FI_ECANCELED;
    if (!std::exchange(has_complained_, true)) std::fprintf(stderr, "berth: %s\n", reason);
    switch (status) {
        case BERTH_ERR_INVALID:
            return FI_EINVAL;
        case BERTH_ERR_OVER_GRANT:
        case BERTH_ERR_EXHAUSTED:
            return FI_ENOSPC;
        case BERTH_ERR_UNAVAILABLE:
            return FI_ENODEV;
        case BERTH_ERR_UNREACHABLE:
            return FI_EHOSTUNREACH;
        case BERTH_ERR_PEER_DEAD:
            return FI_ECONNRESET;
        case BERTH_ERR_DENIED:
            return FI_EACCES;
        default:
            return FI_EIO;
    }
}

}  // namespace berth::provider
