// The fabric, its domains, and an event queue.
#include <poll.h>

#include "runtime/provider/core.hpp"

namespace berth::provider {
namespace {

// Every call that could report to one has finished when it returns, so it stays empty.
struct EventQueue : fid_eq {
    using Public = fid_eq;
    Use<Fabric> fabric;
    static constexpr int users = 0;
};

fi_ops event_queue_fid = fid_operations(close_if_unused<EventQueue>);
fi_ops_eq event_queue_operations{
    .size = sizeof(fi_ops_eq),
    .read = [](fid_eq*, uint32_t*, void*, size_t, uint64_t) -> ssize_t { return -FI_EAGAIN; },
    .readerr = [](fid_eq*, fi_eq_err_entry*, uint64_t) -> ssize_t { return -FI_EAGAIN; },
    .write = kUnsupported,
    .sread = [](fid_eq*, uint32_t*, void*, size_t, int milliseconds, uint64_t) -> ssize_t {
        ::poll(nullptr, 0, milliseconds);
        return -FI_EAGAIN;
    },
    .strerror = [](fid_eq*, int error, const void*, char*, size_t) { return fi_strerror(error); }};

int open_event_queue(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** queue, void* context) {
    if ((attributes->flags & FI_WRITE) != 0) return -FI_ENOSYS;
    return guarded([&] {
        *queue = new EventQueue{{{FI_CLASS_EQ, context, &event_queue_fid}, &event_queue_operations},
                                Use(*static_cast<Fabric*>(fabric))};
        return 0;
    });
}

int close_domain(fid* handle) {
    const int result = close_if_unused<Domain>(handle);
    if (result == 0) core.close();
    return result;
}

fi_ops domain_fid = fid_operations(close_domain);
fi_ops_domain domain_operations{.size = sizeof(fi_ops_domain),
                                .av_open = open_address_vector,
                                .cq_open = open_queue,
                                .endpoint = open_endpoint,
                                .scalable_ep = kUnsupported,
                                .cntr_open = open_counter,
                                .poll_open = kUnsupported,
                                .stx_ctx = kUnsupported,
                                .srx_ctx = kUnsupported,
                                .query_atomic = query_atomic,
                                .query_collective = kUnsupported};

int open_domain(fid_fabric* fabric, fi_info* /*info*/, fid_domain** domain, void* context) {
    return guarded([&] {
        std::unique_ptr<Domain> made(new Domain{
            {{FI_CLASS_DOMAIN, context, &domain_fid}, &domain_operations, &region_operations},
            Use(*static_cast<Fabric*>(fabric))});
        const int result = core.open();
        if (result == 0) *domain = made.release();
        return result;
    });
}

fi_ops fabric_fid = fid_operations(close_if_unused<Fabric>);
fi_ops_fabric fabric_operations{.size = sizeof(fi_ops_fabric),
                                .domain = open_domain,
                                .passive_ep = kUnsupported,
                                .eq_open = open_event_queue,
                                .wait_open = kUnsupported,
                                .trywait = try_wait};

}  // namespace

int open_fabric(fi_fabric_attr* /*attributes*/, fid_fabric** fabric, void* context) {
    return guarded([&] {
        *fabric = new Fabric{{{FI_CLASS_FABRIC, context, &fabric_fid}, &fabric_operations}};
        return 0;
    });
}

}  // namespace berth::provider
