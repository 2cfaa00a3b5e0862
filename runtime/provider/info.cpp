// The provider's entry, and what it tells fi_getinfo().
#include <rdma/providers/fi_prov.h>
#include <strings.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>

#include "runtime/provider/objects.hpp"

namespace berth::provider {
namespace {

constexpr uint64_t kMessageKinds = FI_MSG | FI_TAGGED;
constexpr uint64_t kOneSidedKinds = FI_RMA | FI_ATOMIC;
constexpr uint64_t kMessageWays = FI_SEND | FI_RECV;
constexpr uint64_t kOneSidedWays = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kReach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kReceiveOptions = FI_MULTI_RECV | FI_DIRECTED_RECV | FI_SOURCE;
// Open MPI lists FI_REMOTE_CQ_DATA among capabilities, though it is a flag.
constexpr uint64_t kCaps = kMessageKinds | kOneSidedKinds | kMessageWays | kOneSidedWays | kReach |
                           kReceiveOptions | FI_REMOTE_CQ_DATA;
constexpr uint64_t kTransmitCaps = kMessageKinds | kOneSidedKinds | FI_SEND | FI_READ | FI_WRITE;
constexpr uint64_t kReceiveCaps =
    kMessageKinds | kOneSidedKinds | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | kReceiveOptions;

// Messages keep their order, and so do one-sided operations. One kind may pass the other.
constexpr uint64_t kOrders = FI_ORDER_SAS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR |
                             FI_ORDER_WAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR |
                             FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                             FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

// libfabric sets one of these when a provider of its own looks for another to layer itself on.
constexpr uint64_t kLayeringFlags = uint64_t{1} << 59 | uint64_t{1} << 60;

constexpr size_t kMostOperations = size_t{1} << 22;
constexpr size_t kMostRegions = size_t{1} << 20;
constexpr size_t kMostQueues = 1024;
constexpr size_t kLargestMessage = SIZE_MAX / 2;

bool lists_berth(const char* list) {
    if (list == nullptr || *list == '^') return false;
    for (const char* word = list; *word != '\0';) {
        const size_t length = std::strcspn(word, ",;");
        if (length == std::strlen(kName) && ::strncasecmp(word, kName, length) == 0) return true;
        word += length + (word[length] != '\0' ? 1 : 0);
    }
    return false;
}

bool is_asked_for(const fi_info* hints) {
    return lists_berth(std::getenv("FI_PROVIDER")) ||
           (hints != nullptr && hints->fabric_attr != nullptr &&
            lists_berth(hints->fabric_attr->prov_name));
}

bool is_ours(const char* name) {
    return name == nullptr || ::strcasecmp(name, kName) == 0;
}

bool within(uint64_t wanted, uint64_t offered) {
    return (wanted & ~offered) == 0;
}

bool suits(const fi_tx_attr& wanted) {
    return within(wanted.caps, kCaps) && within(wanted.msg_order, kOrders) &&
           wanted.comp_order == 0 && wanted.inject_size <= kInjectBytes &&
           wanted.size <= kMostOperations && wanted.iov_limit <= kMaxParts &&
           wanted.rma_iov_limit <= 1;
}

bool suits(const fi_rx_attr& wanted) {
    return within(wanted.caps, kCaps) && within(wanted.msg_order, kOrders) &&
           wanted.comp_order == 0 && wanted.size <= kMostOperations &&
           wanted.iov_limit <= kMaxParts;
}

bool suits(const fi_ep_attr& wanted) {
    return (wanted.type == FI_EP_UNSPEC || wanted.type == FI_EP_RDM) &&
           wanted.protocol == FI_PROTO_UNSPEC && wanted.max_msg_size <= kLargestMessage &&
           wanted.tx_ctx_cnt <= 1 && wanted.rx_ctx_cnt <= 1 && wanted.auth_key_size == 0;
}

bool suits(const fi_domain_attr& wanted) {
    return is_ours(wanted.name) && wanted.data_progress != FI_PROGRESS_AUTO &&
           within(wanted.caps, kReach) && wanted.mr_key_size <= sizeof(uint64_t) &&
           wanted.cq_data_size <= sizeof(uint64_t) && wanted.ep_cnt <= kMaxEndpoints &&
           wanted.max_ep_tx_ctx <= 1 && wanted.max_ep_rx_ctx <= 1 && wanted.max_ep_stx_ctx == 0 &&
           wanted.max_ep_srx_ctx == 0 && wanted.mr_iov_limit <= 1 && wanted.auth_key_size == 0;
}

bool suits(const fi_fabric_attr& wanted) {
    return is_ours(wanted.name);
}

bool suits(const fi_info& hints) {
    const auto fits = [](const auto* part) { return part == nullptr || suits(*part); };
    return within(hints.caps, kCaps) && hints.addr_format == FI_FORMAT_UNSPEC &&
           fits(hints.tx_attr) && fits(hints.rx_attr) && fits(hints.ep_attr) &&
           fits(hints.domain_attr) && fits(hints.fabric_attr);
}

// A primary capability is given only if it was asked for, or none was.
uint64_t caps_for(uint64_t wanted) {
    uint64_t caps = wanted | kReach | FI_MULTI_RECV;
    if ((wanted & (kMessageKinds | kOneSidedKinds)) == 0) caps |= kMessageKinds | kOneSidedKinds;
    if (wanted == 0) caps |= FI_DIRECTED_RECV;
    if ((caps & kMessageKinds) != 0 && (caps & kMessageWays) == 0) caps |= kMessageWays;
    if ((caps & kOneSidedKinds) != 0 && (caps & kOneSidedWays) == 0) caps |= kOneSidedWays;
    return caps;
}

template <class Part>
Part or_zeros(const Part* part) {
    return part != nullptr ? *part : Part{};
}

void describe_endpoint(fi_info& info, const fi_info& hints) {
    const fi_tx_attr transmit = or_zeros(hints.tx_attr);
    const fi_rx_attr receive = or_zeros(hints.rx_attr);
    info.caps = caps_for(hints.caps);
    *info.tx_attr = {.caps = info.caps & kTransmitCaps,
                     .op_flags = transmit.op_flags,
                     .msg_order = kOrders,
                     .inject_size = kInjectBytes,
                     .size = std::max(transmit.size, kQueueSize),
                     .iov_limit = kMaxParts,
                     .rma_iov_limit = 1};
    *info.rx_attr = {.caps = info.caps & kReceiveCaps,
                     .op_flags = receive.op_flags,
                     .msg_order = kOrders,
                     .size = std::max(receive.size, kQueueSize),
                     .iov_limit = kMaxParts};

    fi_ep_attr& endpoint = *info.ep_attr;
    endpoint.type = FI_EP_RDM;
    endpoint.protocol_version = 1;
    endpoint.max_msg_size = kLargestMessage;
    endpoint.max_order_raw_size = endpoint.max_order_war_size = endpoint.max_order_waw_size =
        SIZE_MAX;
    // All 64 bits, as fields of one bit each.
    endpoint.mem_tag_format = 0xaaaa'aaaa'aaaa'aaaa;
    endpoint.tx_ctx_cnt = endpoint.rx_ctx_cnt = 1;
}

void describe_domain(fi_domain_attr& domain, const fi_info& hints) {
    const auto wish = [&](auto fi_domain_attr::*field, auto otherwise) {
        const bool has_one = hints.domain_attr != nullptr && hints.domain_attr->*field != 0;
        domain.*field = has_one ? hints.domain_attr->*field : otherwise;
    };
    domain.name = ::strdup(kName);
    wish(&fi_domain_attr::threading, FI_THREAD_SAFE);
    wish(&fi_domain_attr::control_progress, FI_PROGRESS_MANUAL);
    wish(&fi_domain_attr::resource_mgmt, FI_RM_ENABLED);
    wish(&fi_domain_attr::av_type, FI_AV_TABLE);
    domain.data_progress = FI_PROGRESS_MANUAL;
    domain.mr_key_size = domain.cq_data_size = sizeof(uint64_t);
    domain.cq_cnt = domain.cntr_cnt = kMostQueues;
    domain.ep_cnt = domain.tx_ctx_cnt = domain.rx_ctx_cnt = kMaxEndpoints;
    domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = domain.mr_iov_limit = 1;
    domain.mr_cnt = kMostRegions;
    domain.caps = kReach;
}

// The two modes of before libfabric 1.5, whose names its newer headers deprecate.
constexpr int kBasicRegions = 1;
constexpr int kScalableRegions = 2;

}  // namespace

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** info) {
    if (!is_asked_for(hints) || (flags & kLayeringFlags) != 0 || node != nullptr ||
        service != nullptr || (hints != nullptr && !suits(*hints))) {
        return -FI_ENODATA;
    }
    const fi_info none{};
    const fi_info& wanted = hints != nullptr ? *hints : none;
    const int regions = wanted.domain_attr != nullptr ? wanted.domain_attr->mr_mode : 0;
    if (regions == kBasicRegions) return -FI_ENODATA;

    *info = fi_allocinfo();
    if (*info == nullptr) return -FI_ENOMEM;
    describe_endpoint(**info, wanted);
    describe_domain(*(*info)->domain_attr, wanted);
    if (regions == kScalableRegions ||
        (hints != nullptr && FI_VERSION_LT(version, FI_VERSION(1, 5))))
        (*info)->domain_attr->mr_mode = kScalableRegions;
    (*info)->fabric_attr->name = ::strdup(kName);
    return 0;
}

}  // namespace berth::provider

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
    // libfabric passes over a provider that names an older interface than the program does. Within
    // a major version, that only adds calls, which it looks for, and capabilities, which are
    // refused.
    static fi_provider provider{.version = FI_VERSION(0, 1),
                                .fi_version = FI_VERSION(2, 99),
                                .name = berth::provider::kName,
                                .getinfo = berth::provider::get_info,
                                .fabric = berth::provider::open_fabric};
    return &provider;
}
