#include "reservation/inventory/verbs_limits.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <memory>

namespace berth {

Amounts query_qp_limits() {
    // It stays loaded: its providers are not safe to unload.
    void* library = ::dlopen("libibverbs.so.1", RTLD_NOW);
    if (library == nullptr) return {};
#define BERTH_VERB(name) reinterpret_cast<decltype(&(name))>(::dlsym(library, #name))
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(
        BERTH_VERB(ibv_get_device_list)(nullptr), BERTH_VERB(ibv_free_device_list));
    Amounts limits;
    for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
        const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(
            BERTH_VERB(ibv_open_device)(*device), BERTH_VERB(ibv_close_device));
        ibv_device_attr attributes{};
        if (context && BERTH_VERB(ibv_query_device)(context.get(), &attributes) == 0) {
            limits[(*device)->name] = attributes.max_qp;
        }
    }
#undef BERTH_VERB
    return limits;
}

}  // namespace berth
