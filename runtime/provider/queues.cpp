// Completion queues and counters. Reading either is what moves messages.
#include <poll.h>

#include <cstdio>
#include <cstring>

#include "runtime/provider/core.hpp"

namespace berth::provider {
namespace {

ssize_t read_from(fid_cq* handle, void* buffer, size_t room, fi_addr_t* sources) {
    auto& queue = *static_cast<CompletionQueue*>(handle);
    core.lock.give_way();
    return locked([&]() -> ssize_t {
        Ring<Completion>& waiting = queue.completions;
        if (waiting.empty() || room == 0) {
            if (!core.progress()) core.idle(core.unread == 0);
            if (waiting.empty()) return -FI_EAGAIN;
        }
        if (waiting.front().error != 0) return -FI_EAVAIL;
        const size_t most = std::min(room, waiting.size());
        size_t count = 0;
        for (; count < most && waiting.front().error == 0; ++count, waiting.pop()) {
            const Completion& next = waiting.front();
            // Each format is the start of the next.
            if (queue.entry_bytes == sizeof(fi_cq_tagged_entry)) [[likely]] {
                static_cast<fi_cq_tagged_entry*>(buffer)[count] = next.entry;
            } else {
                std::memcpy(static_cast<std::byte*>(buffer) + count * queue.entry_bytes,
                            &next.entry, queue.entry_bytes);
            }
            if (sources != nullptr) sources[count] = next.source;
        }
        core.unread -= count;
        return static_cast<ssize_t>(count);
    });
}

ssize_t read_error(fid_cq* handle, fi_cq_err_entry* error, uint64_t /*flags*/) {
    auto& queue = *static_cast<CompletionQueue*>(handle);
    return locked([&]() -> ssize_t {
        if (queue.completions.empty() || queue.completions.front().error == 0) return -FI_EAGAIN;
        const Completion& failed = queue.completions.front();
        // The caller's structure may be that of an older libfabric, and so shorter.
        std::memcpy(error, &failed.entry, sizeof failed.entry);
        error->olen = failed.cut_off;
        error->err = failed.error;
        error->prov_errno = failed.status;
        if (FI_VERSION_LT(queue.domain->fabric->api_version, FI_VERSION(1, 5)) ||
            std::exchange(error->err_data_size, 0) == 0)
            error->err_data = nullptr;
        queue.completions.pop();
        --core.unread;
        return 1;
    });
}

// Until `is_done` or the time, which is for ever if negative. Says which.
template <class Condition>
bool wait_until(int milliseconds, Condition is_done) {
    using Clock = std::chrono::steady_clock;
    // Spinning serves a short wait. Another thread's doings end no sleep, so sleeps are short.
    constexpr auto kSpinTime = std::chrono::milliseconds(2);
    constexpr int kSleepMilliseconds = 4;
    for (const auto start = Clock::now(); !is_done();) {
        const auto waited = Clock::now() - start;
        if (milliseconds >= 0 && waited >= std::chrono::milliseconds(milliseconds)) return false;
        if (waited < kSpinTime) continue;
        pollfd armed{-1, POLLIN, 0};
        locked([&] { return static_cast<int>(berth_arm(core.handle(), &armed.fd)); });
        ::poll(&armed, 1, kSleepMilliseconds);
    }
    return true;
}

ssize_t wait_and_read(fid_cq* handle, void* buffer, size_t room, fi_addr_t* sources,
                      const void* /*condition*/, int milliseconds) {
    ssize_t result = 0;
    wait_until(milliseconds, [&] {
        result = read_from(handle, buffer, room, sources);
        return result != -FI_EAGAIN ||
               static_cast<CompletionQueue*>(handle)->is_signalled.exchange(false);
    });
    return result;
}

const char* error_text(fid_cq* /*handle*/, int status, const void* /*data*/, char* buffer,
                       size_t size) {
    const char* name = berth_status_name(static_cast<berth_status>(status));
    if (buffer == nullptr || size == 0) return name;
    std::snprintf(buffer, size, "%s", name);
    return buffer;
}

int control_waiting(fid* /*handle*/, int command, void* argument) {
    if (command == FI_GETWAITOBJ) *static_cast<fi_wait_obj*>(argument) = FI_WAIT_FD;
    if (command != FI_GETWAIT) return command == FI_GETWAITOBJ ? 0 : -FI_ENOSYS;
    return locked([&] {
        const berth_status status = berth_arm(core.handle(), static_cast<int*>(argument));
        return status == BERTH_OK ? 0 : -core.complain(status);
    });
}

bool can_wait_by(fi_wait_obj way) {
    return way == FI_WAIT_NONE || way == FI_WAIT_UNSPEC || way == FI_WAIT_FD ||
           way == FI_WAIT_YIELD;
}

int close_queue(fid* handle) {
    return locked([&] {
        auto& queue = object_of<CompletionQueue>(handle);
        if (queue.users == 0) core.unread -= queue.completions.size();
        return close_if_unused<CompletionQueue>(handle);
    });
}

fi_ops queue_fid = fid_operations(close_queue, kUnsupported, control_waiting);
fi_ops_cq queue_operations{
    .size = sizeof(fi_ops_cq),
    .read = [](fid_cq* queue, void* buffer,
               size_t room) { return read_from(queue, buffer, room, nullptr); },
    .readfrom = read_from,
    .readerr = read_error,
    .sread =
        [](fid_cq* queue, void* buffer, size_t room, const void* condition, int milliseconds) {
            return wait_and_read(queue, buffer, room, nullptr, condition, milliseconds);
        },
    .sreadfrom = wait_and_read,
    .signal =
        [](fid_cq* queue) {
            static_cast<CompletionQueue*>(queue)->is_signalled = true;
            return 0;
        },
    .strerror = error_text};

using CounterField = std::atomic<uint64_t> Counter::*;

template <CounterField Which>
uint64_t read_counter(fid_cntr* handle) {
    core.lock.give_way();
    locked([] {
        // Its caller may only be looking, between two operations.
        if (!core.progress()) core.idle(false);
        return 0;
    });
    return static_cast<Counter*>(handle)->*Which;
}

template <CounterField Which>
int add_to_counter(fid_cntr* handle, uint64_t value) {
    static_cast<Counter*>(handle)->*Which += value;
    return 0;
}

template <CounterField Which>
int set_counter(fid_cntr* handle, uint64_t value) {
    static_cast<Counter*>(handle)->*Which = value;
    return 0;
}

int wait_for_counter(fid_cntr* handle, uint64_t threshold, int milliseconds) {
    const auto& counter = *static_cast<Counter*>(handle);
    const uint64_t errors = counter.errors;
    const auto is_done = [&] {
        return counter.successes >= threshold ||
               read_counter<&Counter::successes>(handle) >= threshold || counter.errors != errors;
    };
    if (!wait_until(milliseconds, is_done)) return -FI_ETIMEDOUT;
    return counter.successes >= threshold ? 0 : -FI_EAVAIL;
}

fi_ops counter_fid = fid_operations(close_if_unused<Counter>, kUnsupported, control_waiting);
fi_ops_cntr counter_operations{.size = sizeof(fi_ops_cntr),
                               .read = read_counter<&Counter::successes>,
                               .readerr = read_counter<&Counter::errors>,
                               .add = add_to_counter<&Counter::successes>,
                               .set = set_counter<&Counter::successes>,
                               .wait = wait_for_counter,
                               .adderr = add_to_counter<&Counter::errors>,
                               .seterr = set_counter<&Counter::errors>};

}  // namespace

int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context) {
    constexpr std::array kEntryBytes{sizeof(fi_cq_entry), sizeof(fi_cq_entry),
                                     sizeof(fi_cq_msg_entry), sizeof(fi_cq_data_entry),
                                     sizeof(fi_cq_tagged_entry)};
    const auto format = static_cast<size_t>(attributes->format);
    if (format >= kEntryBytes.size() || !can_wait_by(attributes->wait_obj) ||
        (attributes->flags & ~FI_AFFINITY) != 0)
        return -FI_ENOSYS;
    if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
    return guarded([&] {
        *queue = new CompletionQueue{{{FI_CLASS_CQ, context, &queue_fid}, &queue_operations},
                                     Use(*static_cast<Domain*>(domain)),
                                     0,
                                     kEntryBytes[format]};
        return 0;
    });
}

int open_counter(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter, void* context) {
    if (attributes->events != FI_CNTR_EVENTS_COMP || !can_wait_by(attributes->wait_obj) ||
        attributes->flags != 0)
        return -FI_ENOSYS;
    return guarded([&] {
        *counter = new Counter{{{FI_CLASS_CNTR, context, &counter_fid}, &counter_operations},
                               Use(*static_cast<Domain*>(domain))};
        return 0;
    });
}

int try_wait(fid_fabric* /*fabric*/, fid** handles, int count) {
    return locked([&] {
        if (core.handle() == nullptr) return 0;
        for (const fid* each : std::span(handles, static_cast<size_t>(count))) {
            if (each->fclass == FI_CLASS_CQ &&
                !object_of<CompletionQueue>(each).completions.empty())
                return -FI_EAGAIN;
        }
        int fd = -1;
        const berth_status status = berth_arm(core.handle(), &fd);
        return status == BERTH_OK ? 0 : -core.complain(status);
    });
}

}  // namespace berth::provider
