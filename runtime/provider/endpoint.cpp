// Opening, binding and closing an endpoint.
#include <algorithm>

#include "runtime/provider/core.hpp"

namespace berth::provider {
namespace {

int close_endpoint(fid* handle) {
    const std::unique_ptr<FiEndpoint> endpoint(&object_of<FiEndpoint>(handle));
    return locked([&] {
        core.dismiss(*endpoint);
        return 0;
    });
}

int bind_queue(FiEndpoint& endpoint, CompletionQueue& queue, uint64_t flags) {
    if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0) return -FI_EBADFLAGS;
    for (const auto& [flag, direction] :
         {std::pair{FI_TRANSMIT, &endpoint.transmit}, {FI_RECV, &endpoint.receive}}) {
        if ((flags & flag) == 0) continue;
        if (!direction->queue.set(queue)) return -FI_EINVAL;
        direction->forced_flags = (flags & FI_SELECTIVE_COMPLETION) != 0 ? 0 : FI_COMPLETION;
    }
    return 0;
}

int bind_counter(FiEndpoint& endpoint, Counter& counter, uint64_t flags) {
    if ((flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE)) != 0) return -FI_EBADFLAGS;
    for (const auto& [flag, use] : {std::pair{FI_SEND, &endpoint.sends},
                                    {FI_RECV, &endpoint.receives},
                                    {FI_READ, &endpoint.reads},
                                    {FI_WRITE, &endpoint.writes}}) {
        if ((flags & flag) != 0 && !use->set(counter)) return -FI_EINVAL;
    }
    return 0;
}

int bind_to_endpoint(fid* handle, fid* other, uint64_t flags) {
    auto& endpoint = object_of<FiEndpoint>(handle);
    if (endpoint.is_enabled) return -FI_EOPBADSTATE;
    switch (other->fclass) {
        case FI_CLASS_AV:
            return endpoint.addresses.set(object_of<AddressVector>(other)) ? 0 : -FI_EINVAL;
        case FI_CLASS_CQ:
            return bind_queue(endpoint, object_of<CompletionQueue>(other), flags);
        case FI_CLASS_CNTR:
            return bind_counter(endpoint, object_of<Counter>(other), flags);
        case FI_CLASS_EQ:
            return 0;
        default:
            return -FI_EINVAL;
    }
}

int control_endpoint(fid* handle, int command, void* argument) {
    auto& endpoint = object_of<FiEndpoint>(handle);
    if (command == FI_ENABLE) {
        if (!endpoint.addresses) return -FI_ENOAV;
        endpoint.is_enabled = true;
        return 0;
    }
    if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
    uint64_t& flags = *static_cast<uint64_t*>(argument);
    const uint64_t way = flags & (FI_TRANSMIT | FI_RECV);
    if (way != FI_TRANSMIT && way != FI_RECV) return -FI_EINVAL;
    uint64_t& defaults = (way == FI_RECV ? endpoint.receive : endpoint.transmit).default_flags;
    return locked([&] {
        if (command == FI_SETOPSFLAG) defaults = flags & ~way;
        if (command == FI_GETOPSFLAG) flags = defaults;
        return 0;
    });
}

int get_option(fid* handle, int level, int name, void* value, size_t* size) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
    if (std::exchange(*size, sizeof(size_t)) < sizeof(size_t)) return -FI_ETOOSMALL;
    return locked([&] {
        *static_cast<size_t*>(value) = object_of<FiEndpoint>(handle).least_multi_room;
        return 0;
    });
}

int set_option(fid* handle, int level, int name, const void* value, size_t size) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
    if (size != sizeof(size_t)) return -FI_EINVAL;
    return locked([&] {
        object_of<FiEndpoint>(handle).least_multi_room = *static_cast<const size_t*>(value);
        return 0;
    });
}

int get_name(fid* handle, void* buffer, size_t* size) {
    return locked([&] {
        Name name{.endpoint = static_cast<uint8_t>(object_of<FiEndpoint>(handle).number)};
        berth_get_address(core.handle(), BERTH_SELF, &name.address);
        const size_t room = std::exchange(*size, sizeof name);
        std::copy_n(reinterpret_cast<const char*>(&name), std::min(room, sizeof name),
                    static_cast<char*>(buffer));
        return room < sizeof name ? -FI_ETOOSMALL : 0;
    });
}

ssize_t cancel_receive(fid* handle, void* context) {
    return locked([&] { return core.cancel(object_of<FiEndpoint>(handle), context); });
}

fi_ops endpoint_fid = fid_operations(close_endpoint, bind_to_endpoint, control_endpoint);
fi_ops_ep endpoint_operations{.size = sizeof(fi_ops_ep),
                              .cancel = cancel_receive,
                              .getopt = get_option,
                              .setopt = set_option,
                              .tx_ctx = kUnsupported,
                              .rx_ctx = kUnsupported,
                              .rx_size_left = kUnsupported,
                              .tx_size_left = kUnsupported};
fi_ops_cm naming_operations{.size = sizeof(fi_ops_cm),
                            .setname = kUnsupported,
                            .getname = get_name,
                            .getpeer = kUnsupported,
                            .connect = kUnsupported,
                            .listen = kUnsupported,
                            .accept = kUnsupported,
                            .reject = kUnsupported,
                            .shutdown = kUnsupported,
                            .join = kUnsupported};

}  // namespace

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
    if (info->ep_attr != nullptr &&
        (info->ep_attr->tx_ctx_cnt > 1 || info->ep_attr->rx_ctx_cnt > 1))
        return -FI_ENOSYS;
    return locked([&] {
        std::unique_ptr<FiEndpoint> made(new FiEndpoint{{{FI_CLASS_EP, context, &endpoint_fid},
                                                         &endpoint_operations,
                                                         &naming_operations,
                                                         &plain_operations,
                                                         &rma_operations,
                                                         &tagged_operations,
                                                         &atomic_operations},
                                                        Use(*static_cast<Domain*>(domain))});
        made->caps = info->caps;
        if (info->tx_attr != nullptr) made->transmit.default_flags = info->tx_attr->op_flags;
        if (info->rx_attr != nullptr) made->receive.default_flags = info->rx_attr->op_flags;
        const int result = core.enrol(*made);
        if (result == 0) *endpoint = made.release();
        return result;
    });
}

}  // namespace berth::provider
