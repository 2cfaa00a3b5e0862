// libberth for C++20: owners for the handles of berth.h, which documents each call and its thread
// safety. A call that fails throws berth::Failure. A wait that runs out of time, and a receive that
// is truncated or cancelled, are results and not failures.
#pragma once

#include <berth.h>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace berth {
inline namespace api_v1 {

class Failure : public std::runtime_error {
  public:
    explicit Failure(const berth_error& error)
        : std::runtime_error(error.message), details_(error) {}

    berth_status status() const { return details_.status; }
    // The numbers behind BERTH_ERR_OVER_GRANT.
    berth_resource resource() const { return details_.resource; }
    int64_t requested() const { return details_.requested; }
    int64_t in_use() const { return details_.in_use; }
    int64_t granted() const { return details_.granted; }

  private:
    berth_error details_;
};

// Throws unless a call of berth.h has succeeded.
inline void check(berth_status status) {
    if (status != BERTH_OK) throw Failure(*berth_last_error());
}

using Completion = berth_completion;
using Event = berth_event;

// What a receive accepts. By default, anything.
struct Match {
    int source = BERTH_ANY_SOURCE;
    uint64_t tag = 0;
    uint64_t mask = BERTH_ANY_TAG;

    static Match exactly(int source, uint64_t tag) { return {source, tag, BERTH_EXACT_TAG}; }
};

// How to open an endpoint alone.
struct Alone {
    unsigned flags = 0;
    const char* transports = nullptr;
};

// The buffers of a posted request: one span of bytes, or a span of iovecs.
template <class Byte>
class Parts {
  public:
    Parts() = default;
    // NOLINTBEGIN(bugprone-forwarding-reference-overload): a Parts converts to no span.
    template <std::convertible_to<std::span<Byte>> Range>
    Parts(Range&& range) {
        const std::span<Byte> bytes = std::forward<Range>(range);
        one_ = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    }
    template <std::convertible_to<std::span<const iovec>> Range>
    Parts(Range&& range) : several_(std::forward<Range>(range)) {}
    // NOLINTEND(bugprone-forwarding-reference-overload)

    const iovec* data() const { return several_.empty() ? &one_ : several_.data(); }
    size_t size() const { return several_.empty() ? 1 : several_.size(); }

  private:
    iovec one_{};
    std::span<const iovec> several_;
};

// A message that only Endpoint::post_claimed() can receive.
struct Claimed {
    berth_message* message;
    Event event;
};

namespace detail {

template <auto Close>
struct Closer {
    void operator()(auto* handle) const { Close(handle); }
};

inline constexpr int64_t kUnwindingTimeoutUs = 2'000'000;

// It stays where it is when its Endpoint is moved, so that requests can point to it.
struct EndpointOwner {
    berth_endpoint* handle = nullptr;
    const int exceptions = std::uncaught_exceptions();

    bool unwinding() const { return std::uncaught_exceptions() > exceptions; }
    int64_t timeout_us() const { return unwinding() ? kUnwindingTimeoutUs : BERTH_FOREVER; }
    void abandon() { berth_endpoint_abandon(std::exchange(handle, nullptr)); }

    ~EndpointOwner() {
        if (unwinding()) abandon();
        berth_endpoint_close(handle);
    }
};

inline void check_completion(berth_status status) {
    if (status != BERTH_ERR_TRUNCATED && status != BERTH_ERR_CANCELLED) check(status);
}

// False for PENDING and TIMEOUT.
inline bool check_done(berth_status status) {
    if (status == BERTH_PENDING || status == BERTH_ERR_TIMEOUT) return false;
    check(status);
    return true;
}

}  // namespace detail

// A send or receive in flight. It must not outlive its endpoint. Destroying it cancels it if that
// is still possible, and otherwise waits, so its buffer is never used afterwards. If an exception
// destroys it and it has not finished within two seconds, its whole endpoint is abandoned.
class [[nodiscard]] Request {
  public:
    Request() = default;
    Request(detail::EndpointOwner* endpoint, berth_request* request)
        : endpoint_(endpoint), request_(request) {}
    Request(Request&& other) noexcept { *this = std::move(other); }
    Request& operator=(Request&& other) noexcept {
        std::swap(endpoint_, other.endpoint_);
        std::swap(request_, other.request_);
        return *this;
    }
    ~Request() {
        if (request_ == nullptr || handle() == nullptr) return;
        berth_cancel(handle(), request_);
        berth_wait(handle(), &request_, endpoint_->timeout_us(), nullptr);
        if (request_ != nullptr) endpoint_->abandon();
    }

    bool in_flight() const { return request_ != nullptr; }
    void cancel() { check(berth_cancel(handle(), request_)); }

    Completion wait() {
        Completion completion{};
        detail::check_completion(berth_wait(handle(), &request_, BERTH_FOREVER, &completion));
        return completion;
    }

    // Nothing if it is still in flight.
    std::optional<Completion> test() {
        Completion completion{};
        return result(berth_test(handle(), &request_, &completion), completion);
    }
    std::optional<Completion> wait_for(std::chrono::microseconds timeout) {
        Completion completion{};
        return result(berth_wait(handle(), &request_, timeout.count(), &completion), completion);
    }

  private:
    static std::optional<Completion> result(berth_status status, const Completion& completion) {
        if (status == BERTH_PENDING || status == BERTH_ERR_TIMEOUT) return std::nullopt;
        detail::check_completion(status);
        return completion;
    }

    berth_endpoint* handle() const { return endpoint_ == nullptr ? nullptr : endpoint_->handle; }

    detail::EndpointOwner* endpoint_ = nullptr;
    berth_request* request_ = nullptr;
};

// Bytes that peers may read or write. It must not outlive its endpoint. Destroying it waits for the
// requests under way, as destroying a Request does.
class [[nodiscard]] Region {
  public:
    Region() = default;
    Region(detail::EndpointOwner* endpoint, uint64_t key) : endpoint_(endpoint), key_(key) {}
    Region(Region&& other) noexcept { *this = std::move(other); }
    Region& operator=(Region&& other) noexcept {
        std::swap(endpoint_, other.endpoint_);
        std::swap(key_, other.key_);
        return *this;
    }
    ~Region() {
        if (endpoint_ == nullptr || endpoint_->handle == nullptr) return;
        if (berth_deregister(endpoint_->handle, key_, endpoint_->timeout_us()) == BERTH_ERR_TIMEOUT)
            endpoint_->abandon();
    }

    uint64_t key() const { return key_; }

    // Denies further requests. False if the bytes are still in use.
    bool deregister_for(std::chrono::microseconds timeout) {
        if (endpoint_ != nullptr &&
            detail::check_done(berth_deregister(endpoint_->handle, key_, timeout.count())))
            endpoint_ = nullptr;
        return endpoint_ == nullptr;
    }

  private:
    detail::EndpointOwner* endpoint_ = nullptr;
    uint64_t key_ = 0;
};

// It must outlive its endpoints and native handles.
class Job {
  public:
    Job() {
        berth_job* job = nullptr;
        check(berth_init(&job));
        job_.reset(job);
    }

    berth_job* get() const { return job_.get(); }
    int rank() const { return berth_rank(get()); }
    int size() const { return berth_size(get()); }
    const berth_grant& grant() const { return *berth_get_grant(get()); }

  private:
    std::unique_ptr<berth_job, detail::Closer<berth_finalize>> job_;
};

// Making and destroying a job's are collective. If an exception destroys one, it is abandoned
// instead, since closing would wait for ranks that may be waiting for this one.
class Endpoint {
  public:
    explicit Endpoint(const Job& job) : job_(job.get()) {
        check(berth_endpoint_open(job_, &endpoint_->handle));
    }
    explicit Endpoint(const Alone& how) {
        check(berth_endpoint_open_alone(how.flags, how.transports, &endpoint_->handle));
    }

    berth_endpoint* get() const { return endpoint_ ? endpoint_->handle : nullptr; }
    // Unlike the destructor, it reports a failure.
    void close() { check(berth_endpoint_close(std::exchange(endpoint_->handle, nullptr))); }

    std::string_view transports() const { return get() == nullptr ? "" : berth_transports(get()); }
    // Empty if there is no such peer.
    std::string_view peer_transport(int peer) const {
        const char* name = get() == nullptr ? nullptr : berth_peer_transport(get(), peer);
        return name == nullptr ? "" : name;
    }
    berth_counters counters() const {
        berth_counters counters{};
        check(berth_get_counters(job_, get(), &counters, sizeof counters));
        return counters;
    }

    Request isend(int peer, uint64_t tag, std::span<const std::byte> data) {
        berth_request* request = nullptr;
        check(berth_isend(get(), peer, tag, data.data(), data.size(), &request));
        return {endpoint_.get(), request};
    }
    Request irecv(const Match& match, std::span<std::byte> buffer) {
        berth_request* request = nullptr;
        check(berth_irecv(get(), match.source, match.tag, match.mask, buffer.data(), buffer.size(),
                          &request));
        return {endpoint_.get(), request};
    }

    void send(int peer, uint64_t tag, std::span<const std::byte> data) {
        check(berth_send(get(), peer, tag, data.data(), data.size()));
    }
    Completion recv(const Match& match, std::span<std::byte> buffer) {
        Completion completion{};
        detail::check_completion(berth_recv(get(), match.source, match.tag, match.mask,
                                            buffer.data(), buffer.size(), &completion));
        return completion;
    }

    void progress() { check(berth_progress(get())); }
    void barrier() { check(berth_barrier(get(), BERTH_FOREVER)); }
    // False if the time ran out. The next call goes on with the same barrier.
    bool barrier_for(std::chrono::microseconds timeout) {
        return detail::check_done(berth_barrier(get(), timeout.count()));
    }

    berth_address address(int peer = BERTH_SELF) const {
        berth_address address{};
        check(berth_get_address(get(), peer, &address));
        return address;
    }
    int add_peer(std::span<const std::byte> address) {
        int peer = 0;
        check(berth_add_peer(get(), address.data(), address.size(), &peer));
        return peer;
    }
    int add_peer(const berth_address& address) {
        return add_peer(std::as_bytes(std::span(address.bytes)));
    }

    // False if it has not been sent.
    [[nodiscard]] bool try_send(const berth_envelope& envelope, std::span<const std::byte> data) {
        return detail::check_done(berth_try_send(get(), &envelope, data.data(), data.size()));
    }

    // A posted request has no owner: wait_any() frees it. Until then its handle can be cancelled.
    berth_request* post_send(const berth_envelope& envelope, Parts<const std::byte> data,
                             void* user = nullptr, unsigned flags = 0) {
        return post(berth_post_send, &envelope, data.data(), data.size(), flags, user);
    }
    berth_request* post_recv(const berth_filter& filter, Parts<std::byte> buffer,
                             void* user = nullptr) {
        return post(berth_post_recv, &filter, buffer.data(), buffer.size(), user);
    }
    berth_request* post_claimed(const Claimed& claimed, Parts<std::byte> buffer,
                                void* user = nullptr) {
        return post(berth_post_claimed, claimed.message, buffer.data(), buffer.size(), user);
    }
    berth_request* post_read(const berth_target& target, Parts<std::byte> buffer,
                             void* user = nullptr) {
        return post(berth_post_read, &target, buffer.data(), buffer.size(), user);
    }
    berth_request* post_write(const berth_target& target, Parts<const std::byte> data,
                              void* user = nullptr) {
        return post(berth_post_write, &target, data.data(), data.size(), user);
    }
    berth_request* post_atomic(const berth_target& target, const berth_atomic& atomic, void* before,
                               void* user = nullptr) {
        return post(berth_post_atomic, &target, &atomic, before, user);
    }
    void cancel(berth_request* posted) { check(berth_cancel(get(), posted)); }

    // The part of `room` that it has filled, which is empty if the time ran out. A request's
    // failure is in its event, and is not thrown.
    std::span<Event> wait_any(std::span<Event> room, std::chrono::microseconds timeout =
                                                         std::chrono::microseconds::max()) {
        size_t count = 0;
        detail::check_done(
            berth_wait_any(get(), room.data(), room.size(), &count, timeout.count()));
        return room.first(count);
    }

    std::optional<Event> probe(const berth_filter& filter) {
        Event found{};
        if (!detail::check_done(berth_probe(get(), &filter, &found, nullptr))) return std::nullopt;
        return found;
    }
    [[nodiscard]] std::optional<Claimed> claim(const berth_filter& filter) {
        Claimed found{};
        if (!detail::check_done(berth_probe(get(), &filter, &found.event, &found.message)))
            return std::nullopt;
        return found;
    }

    void idle(bool may_sleep = true) { check(berth_idle(get(), may_sleep ? 1 : 0)); }
    int arm() {
        int fd = -1;
        check(berth_arm(get(), &fd));
        return fd;
    }

    // With no key of the caller's, it gets a random one.
    Region register_region(std::span<std::byte> bytes, unsigned rights,
                           std::optional<uint64_t> own_key = std::nullopt) {
        uint64_t key = own_key.value_or(0);
        if (own_key) rights |= BERTH_OWN_KEY;
        check(berth_register(get(), bytes.data(), bytes.size(), rights, &key));
        return {endpoint_.get(), key};
    }

  private:
    berth_request* post(auto call, auto... arguments) {
        berth_request* request = nullptr;
        check(call(get(), arguments..., &request));
        return request;
    }

    berth_job* job_ = nullptr;
    std::unique_ptr<detail::EndpointOwner> endpoint_ = std::make_unique<detail::EndpointOwner>();
};

using Psm2Handle = std::unique_ptr<const berth_psm2, detail::Closer<berth_psm2_close>>;
using VerbsHandle = std::unique_ptr<const berth_verbs, detail::Closer<berth_verbs_close>>;

inline Psm2Handle open_psm2(const Job& job) {
    const berth_psm2* psm2 = nullptr;
    check(berth_psm2_open(job.get(), &psm2));
    return Psm2Handle(psm2);
}

inline VerbsHandle open_verbs(const Job& job) {
    const berth_verbs* verbs = nullptr;
    check(berth_verbs_open(job.get(), &verbs));
    return VerbsHandle(verbs);
}

}  // namespace api_v1
}  // namespace berth
