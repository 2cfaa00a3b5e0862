// libibverbs, loaded when it is first needed and never unloaded, since its providers are not safe
// to unload. Posting and polling are inline functions of its header, which reach the provider
// through the context and need no symbol.
#pragma once

#include <infiniband/verbs.h>

#include "common/result.hpp"

namespace berth {

struct Ibverbs {
    decltype(&ibv_get_device_list) get_device_list;
    decltype(&ibv_free_device_list) free_device_list;
    decltype(&ibv_open_device) open_device;
    decltype(&ibv_close_device) close_device;
    decltype(&ibv_query_device) query_device;
    int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
    decltype(&_ibv_query_gid_ex) query_gid;
    decltype(&ibv_get_async_event) get_async_event;
    decltype(&ibv_ack_async_event) ack_async_event;
    decltype(&ibv_alloc_pd) alloc_pd;
    decltype(&ibv_dealloc_pd) dealloc_pd;
    ibv_mr* (*register_mr)(ibv_pd*, void*, size_t, int);
    decltype(&ibv_dereg_mr) deregister_mr;
    decltype(&ibv_create_comp_channel) create_comp_channel;
    decltype(&ibv_destroy_comp_channel) destroy_comp_channel;
    decltype(&ibv_create_cq) create_cq;
    decltype(&ibv_destroy_cq) destroy_cq;
    decltype(&ibv_get_cq_event) get_cq_event;
    decltype(&ibv_ack_cq_events) ack_cq_events;
    decltype(&ibv_create_srq) create_srq;
    decltype(&ibv_destroy_srq) destroy_srq;
    decltype(&ibv_create_qp) create_qp;
    decltype(&ibv_modify_qp) modify_qp;
    decltype(&ibv_destroy_qp) destroy_qp;
    decltype(&ibv_create_ah) create_ah;
    decltype(&ibv_destroy_ah) destroy_ah;
    decltype(&ibv_wc_status_str) wc_status_str;

    // The name of a function above that is null, as one is before rdma-core 32. Every release has
    // the first five.
    const char* missing;
};

// Fails if it is not installed.
const Result<Ibverbs>& ibverbs();

}  // namespace berth
