#include "reservation/inventory/verbs_limits.hpp"

#include <memory>

#include "common/ibverbs.hpp"

namespace berth {

Amounts query_qp_limits() {
    if (!ibverbs()) return {};
    const Ibverbs& calls = *ibverbs();
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> devices(
        calls.get_device_list(nullptr), calls.free_device_list);
    Amounts limits;
    for (ibv_device** device = devices.get(); device != nullptr && *device != nullptr; ++device) {
        const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(
            calls.open_device(*device), calls.close_device);
        ibv_device_attr attributes{};
        if (context && calls.query_device(context.get(), &attributes) == 0) {
            limits[(*device)->name] = attributes.max_qp;
        }
    }
    return limits;
}

}  // namespace berth
