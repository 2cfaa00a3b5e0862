#include "common/ibverbs.hpp"

#include <dlfcn.h>

namespace berth {
namespace {

Result<Ibverbs> load_ibverbs() {
    void* handle = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) return fail("cannot load {}", dlerror());

    Ibverbs calls{};
    const auto bind = [&]<class Function>(Function& function, const char* name) {
        function = reinterpret_cast<Function>(dlsym(handle, name));
        if (function == nullptr) calls.missing = name;
    };
    bind(calls.get_device_list, "ibv_get_device_list");
    bind(calls.free_device_list, "ibv_free_device_list");
    bind(calls.open_device, "ibv_open_device");
    bind(calls.close_device, "ibv_close_device");
    bind(calls.query_device, "ibv_query_device");
    bind(calls.query_port, "ibv_query_port");
    bind(calls.query_gid, "_ibv_query_gid_ex");
    bind(calls.get_async_event, "ibv_get_async_event");
    bind(calls.ack_async_event, "ibv_ack_async_event");
    bind(calls.alloc_pd, "ibv_alloc_pd");
    bind(calls.dealloc_pd, "ibv_dealloc_pd");
    bind(calls.register_mr, "ibv_reg_mr");
    bind(calls.deregister_mr, "ibv_dereg_mr");
    bind(calls.create_comp_channel, "ibv_create_comp_channel");
    bind(calls.destroy_comp_channel, "ibv_destroy_comp_channel");
    bind(calls.create_cq, "ibv_create_cq");
    bind(calls.destroy_cq, "ibv_destroy_cq");
    bind(calls.get_cq_event, "ibv_get_cq_event");
    bind(calls.ack_cq_events, "ibv_ack_cq_events");
    bind(calls.create_srq, "ibv_create_srq");
    bind(calls.destroy_srq, "ibv_destroy_srq");
    bind(calls.create_qp, "ibv_create_qp");
    bind(calls.modify_qp, "ibv_modify_qp");
    bind(calls.destroy_qp, "ibv_destroy_qp");
    bind(calls.create_ah, "ibv_create_ah");
    bind(calls.destroy_ah, "ibv_destroy_ah");
    bind(calls.wc_status_str, "ibv_wc_status_str");
    return calls;
}

}  // namespace

const Result<Ibverbs>& ibverbs() {
    static const Result<Ibverbs> loaded = load_ibverbs();
    return loaded;
}

}  // namespace berth
