// The process's one libberth endpoint, and the operations in flight on it.
//
// An MPI opens several libfabric endpoints and domains. They all share this, and so one PSM2
// context and one set of queue pairs. Reading any completion queue or counter moves all of them.
#pragma once

#include <sched.h>

#include <array>
#include <chrono>
#include <memory>
#include <mutex>
#include <span>

#include "runtime/provider/objects.hpp"
#include "runtime/provider/parts.hpp"

namespace berth::provider {

struct Operation {
    FiEndpoint* endpoint = nullptr;  // Null while it is free, and once its endpoint has closed.
    void* context = nullptr;
    uint64_t flags = 0;  // Its completion's, with FI_COMPLETION if a success is reported.
    berth_request* request = nullptr;
    iovec buffer{};  // For a receive, the start of the first part, and the room in all.
    berth_filter filter{};
    bool is_cancelled = false;  // Only kept for FI_MULTI_RECV.
    std::unique_ptr<std::byte[]> injected;
    Operation* next_free = nullptr;

    // For FI_INJECT. The copy stands for the parts.
    Parts keep_copy(Parts parts) {
        injected = std::make_unique_for_overwrite<std::byte[]>(size_of(parts));
        gather(parts, injected.get());
        buffer = {injected.get(), size_of(parts)};
        return {&buffer, 1};
    }
};

// Threads hold it for nanoseconds, so they spin for it. One that only polls gives way.
class CoreLock {
  public:
    [[gnu::always_inline]] void lock() {
        if (held_.exchange(true, std::memory_order_acquire)) wait();
        if (const void* thread = __builtin_thread_pointer(); thread != last_thread_) [[unlikely]] {
            if (std::exchange(last_thread_, thread) != nullptr) is_shared_ = true;
        }
    }
    void unlock() { held_.store(false, std::memory_order_release); }
    void give_way() const {
        if (waiters_.load(std::memory_order_relaxed) != 0) ::sched_yield();
    }
    // Whether a second thread has ever had it. Its holder must then not sleep.
    bool is_shared() const { return is_shared_; }

  private:
    [[gnu::cold, gnu::noinline]] void wait();

    std::atomic<bool> held_ = false;
    std::atomic<int> waiters_ = 0;
    const void* last_thread_ = nullptr;
    bool is_shared_ = false;
};

// All but open() and close() need the lock.
class Core {
  public:
    // One for each domain.
    int open();
    void close();
    berth_endpoint* handle() const { return handle_; }

    int enrol(FiEndpoint& endpoint);
    void dismiss(FiEndpoint& endpoint);

    Operation& take(FiEndpoint& endpoint, void* context, uint64_t flags) {
        Operation& operation =
            free_ != nullptr ? *std::exchange(free_, free_->next_free) : make_operation();
        operation.endpoint = &endpoint;
        operation.context = context;
        operation.flags = flags;
        operation.request = nullptr;
        return operation;
    }
    // What the call that posted it returns.
    int posted(Operation& operation, berth_status status) {
        if (status == BERTH_OK) [[likely]] {
            return 0;
        }
        give_back(operation);
        return -complain(status);
    }
    berth_status post_multi_receive(Operation& operation);
    int cancel(FiEndpoint& endpoint, void* context);

    // Counts it, and queues it if `flags` ask for that or it is a failure.
    [[gnu::always_inline]] void report(FiEndpoint& endpoint, uint64_t flags,
                                       const Completion& completion) {
        Counter* counter = ((flags & FI_SEND) != 0   ? endpoint.sends
                            : (flags & FI_RECV) != 0 ? endpoint.receives
                            : (flags & FI_READ) != 0 ? endpoint.reads
                                                     : endpoint.writes)
                               .get();
        if (counter != nullptr && (flags & FI_PEEK) == 0)
            ++(completion.error == 0 ? counter->successes : counter->errors);
        CompletionQueue* queue =
            ((flags & FI_RECV) != 0 ? endpoint.receive : endpoint.transmit).queue.get();
        if (queue == nullptr || ((flags & FI_COMPLETION) == 0 && completion.error == 0)) return;
        queue->completions.push() = completion;
        ++unread;
    }
    [[gnu::always_inline]] static Completion describe_message(FiEndpoint& endpoint, void* context,
                                                              uint64_t flags,
                                                              const berth_event& event) {
        const berth_envelope& envelope = event.envelope;
        const uint64_t data_flag = (envelope.lane & lanes::kHasData) != 0 ? FI_REMOTE_CQ_DATA : 0;
        Completion completion{{context, (flags & (FI_MSG | FI_TAGGED | FI_RECV)) | data_flag,
                               event.length, nullptr, envelope.immediate, envelope.tag}};
        if ((endpoint.caps & FI_SOURCE) != 0) [[unlikely]] {
            completion.source = endpoint.addresses->place_of(
                {envelope.peer, (envelope.lane & lanes::kSender) >> lanes::kSenderShift});
        }
        return completion;
    }

    // Says whether an operation has finished.
    [[gnu::noinline]] bool progress();
    // The caller has found nothing. `is_empty_handed`: no completion is waiting for it either.
    void idle(bool is_empty_handed) {
        berth_idle(handle_, !lock.is_shared() && is_empty_handed ? 1 : 0);
    }

    // The libfabric error for a status. The first is explained on stderr, as an MPI shows only its
    // number.
    [[gnu::cold, gnu::noinline]] int complain(berth_status status,
                                              const char* reason = berth_last_error()->message);

    CoreLock lock;
    size_t unread = 0;  // Completions in all queues.
    size_t one_sided_in_flight = 0;

  private:
    using Clock = std::chrono::steady_clock;

    // A receive whose sender has gone.
    struct Orphan {
        Operation* operation;
        Clock::time_point due;
        std::string reason;
    };

    void give_back(Operation& operation) {
        operation.endpoint = nullptr;
        operation.request = nullptr;
        operation.injected.reset();
        operation.next_free = std::exchange(free_, &operation);
    }
    [[gnu::noinline]] Operation& make_operation() { return operations_.emplace_back(); }
    void take_event(const berth_event& event);
    void finish(Operation& operation, const berth_event& event, int error);
    void finish_multi_receive(Operation& operation, Completion completion);
    void cancel(Operation& operation);
    void fail_orphans();

    std::mutex opening_;
    int domains_ = 0;
    berth_endpoint* handle_ = nullptr;
    std::array<FiEndpoint*, kMaxEndpoints> endpoints_{};
    uint32_t next_number_ = 0;
    std::deque<Operation> operations_;
    Operation* free_ = nullptr;
    std::deque<Orphan> orphans_;
    bool has_complained_ = false;
};

// It is never destroyed, as an MPI may close its endpoints from an exit handler.
extern Core& core;

template <class Body>
[[gnu::always_inline]] inline auto locked(Body body) noexcept {
    return guarded([&]() __attribute__((always_inline)) {
        const std::lock_guard held(core.lock);
        return body();
    });
}

}  // namespace berth::provider
