// libberth for C++20: owners for the handles of berth.h, which documents each call and its thread
// safety. A call that fails throws berth::Failure. A wait that runs out of time, and a receive that
// is truncated or cancelled, are results and not failures.
#pragma once

#include <berth.h>

#include <chrono>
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

// What a receive accepts. By default, anything.
struct Match {
    int source = BERTH_ANY_SOURCE;
    uint64_t tag = 0;
    uint64_t mask = BERTH_ANY_TAG;

    static Match exactly(int source, uint64_t tag) { return {source, tag, BERTH_EXACT_TAG}; }
};

namespace detail {

template <auto Close>
struct Closer {
    void operator()(auto* handle) const { Close(handle); }
};

// It stays where it is when its Endpoint is moved, so that requests can point to it.
struct EndpointOwner {
    berth_endpoint* handle = nullptr;
    const int exceptions = std::uncaught_exceptions();

    bool unwinding() const { return std::uncaught_exceptions() > exceptions; }
    void abandon() { berth_endpoint_abandon(std::exchange(handle, nullptr)); }

    ~EndpointOwner() {
        if (unwinding()) abandon();
        berth_endpoint_close(handle);
    }
};

inline constexpr int64_t kUnwindingTimeoutUs = 2'000'000;

inline void check_completion(berth_status status) {
    if (status != BERTH_ERR_TRUNCATED && status != BERTH_ERR_CANCELLED) check(status);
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
        berth_wait(handle(), &request_,
                   endpoint_->unwinding() ? detail::kUnwindingTimeoutUs : BERTH_FOREVER, nullptr);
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

// Making and destroying one are collective. If an exception destroys it, it is abandoned instead,
// since closing would wait for ranks that may be waiting for this one.
class Endpoint {
  public:
    explicit Endpoint(const Job& job) : job_(job.get()) {
        check(berth_endpoint_open(job_, &endpoint_->handle));
    }

    berth_endpoint* get() const { return endpoint_ ? endpoint_->handle : nullptr; }
    // Unlike the destructor, it reports a failure.
    void close() { check(berth_endpoint_close(std::exchange(endpoint_->handle, nullptr))); }

    std::string_view transports() const { return get() == nullptr ? "" : berth_transports(get()); }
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
        const berth_status status = berth_barrier(get(), timeout.count());
        if (status != BERTH_ERR_TIMEOUT) check(status);
        return status == BERTH_OK;
    }

  private:
    berth_job* job_;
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
