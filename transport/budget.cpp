#include "transport/budget.hpp"

#include "common/text.hpp"

namespace berth::transport {
namespace {

struct Remedy {
    const char* noun;
    const char* advice;
};

constexpr std::array<Remedy, 4> kRemedies{{
    {"", ""},
    {"PSM2 endpoint", "ask for more with --hfi-endpoints-per-task"},
    {"queue pair", "ask for more with --verbs-qps"},
    {"verbs object", "run fewer ranks on the node, or give the job more of its cores"},
}};

}  // namespace

FaultOr<Budget::Hold> Budget::take(Resource resource, int64_t count) {
    const auto index = static_cast<size_t>(resource);
    int64_t used = used_[index];
    while (count <= limits_[index] - used) {
        if (!used_[index].compare_exchange_weak(used, used + count)) continue;
        Hold hold;
        hold.used_ = &used_[index];
        hold.count_ = count;
        return hold;
    }
    const auto& [noun, advice] = kRemedies[index];
    return tl::unexpected(Fault{Code::kOverGrant,
                                fmt::format("this rank needs {} and already uses {} of its {}; {}",
                                            count_of(count, noun), used, limits_[index], advice),
                                resource, count, used, limits_[index]});
}

}  // namespace berth::transport
