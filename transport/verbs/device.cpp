#include "transport/verbs/device.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include <algorithm>

#include "common/text.hpp"

namespace berth::transport::verbs {
namespace {

FaultOr<> check_library() {
    if (!ibverbs()) return fault(Code::kUnavailable, "{}", ibverbs().error().message);
    if (ibverbs()->missing == nullptr) return {};
    return fault(Code::kUnavailable, "libibverbs has no {}; Berth needs rdma-core 32 or later",
                 ibverbs()->missing);
}

class DeviceList {
  public:
    explicit DeviceList(const Ibverbs& calls)
        : list_(calls.get_device_list(&count_), calls.free_device_list) {}

    std::span<ibv_device*> devices() const {
        return {list_.get(), list_ ? static_cast<size_t>(count_) : 0};
    }

  private:
    int count_ = 0;
    std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_;
};

// The first active port's number and attributes. Only `wanted` counts, unless it is kAny.
std::optional<std::pair<int, ibv_port_attr>> active_port(const Ibverbs& calls, ibv_context* context,
                                                         int wanted) {
    ibv_device_attr device{};
    if (calls.query_device(context, &device) != 0) return std::nullopt;
    for (int number = 1; number <= device.phys_port_cnt; ++number) {
        ibv_port_attr port{};
        if ((wanted == PathSettings::kAny || wanted == number) &&
            calls.query_port(context, number, &port) == 0 && port.state == IBV_PORT_ACTIVE) {
            return std::pair(number, port);
        }
    }
    return std::nullopt;
}

// RoCE v2 with an IPv4 address is what most sites route. Link-local addresses cross no router.
int gid_preference(const ibv_gid_entry& entry) {
    in6_addr address{};
    std::memcpy(&address, entry.gid.raw, sizeof address);
    return (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 4 : 0) +
           (IN6_IS_ADDR_V4MAPPED(&address) ? 2 : 0) + (IN6_IS_ADDR_LINKLOCAL(&address) ? 0 : 1);
}

}  // namespace

std::optional<VerbsDevice> Device::query(const std::string& name) {
    if (access("/dev/infiniband", F_OK) != 0 || !check_library()) return std::nullopt;
    const Ibverbs& calls = *ibverbs();
    const DeviceList list(calls);
    for (ibv_device* device : list.devices()) {
        if (device->name != name || device->transport_type != IBV_TRANSPORT_IB) continue;
        const Owned<ibv_context> context(calls.open_device(device), {calls.close_device});
        ibv_device_attr limits{};
        if (context && calls.query_device(context.get(), &limits) == 0) {
            return VerbsDevice{device->name, limits.max_qp};
        }
    }
    return std::nullopt;
}

FaultOr<Device> Device::open(const std::string& name, Budget& budget) {
    if (const auto usable = check_library(); !usable) return pass_on(usable);
    const auto settings = read_path_settings(read_environment());
    if (!settings) return pass_on(settings);

    Device device;
    device.calls_ = &*ibverbs();
    device.budget_ = &budget;
    device.name_ = printable(name);
    device.settings_ = *settings;
    const Ibverbs& calls = device.calls();

    const DeviceList list(calls);
    const auto devices = list.devices();
    const auto found =
        std::ranges::find_if(devices, [&](ibv_device* each) { return each->name == name; });
    if (found == devices.end()) {
        return fault(Code::kUnavailable,
                     "libibverbs does not see {}; is its provider installed, and /dev/infiniband "
                     "open to this process?",
                     device.name_);
    }
    if ((*found)->transport_type != IBV_TRANSPORT_IB) {
        return fault(Code::kUnavailable, "{} is neither InfiniBand nor RoCE", device.name_);
    }
    device.context_ = Owned<ibv_context>(calls.open_device(*found), {calls.close_device});
    if (!device.context_) return device.refusal("open the device");
    if (const auto chosen = device.choose_port(); !chosen) return pass_on(chosen);

    auto domain = device.make("allocate a protection domain", calls.dealloc_pd,
                              [&] { return calls.alloc_pd(device.context()); });
    if (!domain) return pass_on(domain);
    device.domain_ = std::move(*domain);
    return device;
}

FaultOr<> Device::choose_port() {
    const auto active = active_port(calls(), context(), settings_.port);
    if (!active && settings_.port != PathSettings::kAny) {
        return fault(Code::kUnavailable, "{} has no active port {}, which BERTH_VERBS_PORT names",
                     name_, settings_.port);
    }
    if (!active) return fault(Code::kUnavailable, "{} has no active port", name_);
    const auto& [number, port] = *active;
    const bool ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    settings_.port = number;
    always_routed_ = ethernet || (port.flags & IBV_QPF_GRH_REQUIRED) != 0;
    address_.lid = ethernet ? 0 : port.lid;
    address_.mtu = std::min(size_t{128} << port.active_mtu, kLargestMtu);
    return choose_gid(port);
}

FaultOr<> Device::choose_gid(const ibv_port_attr& port) {
    const bool named = settings_.gid_index != PathSettings::kAny;
    const int first = named ? settings_.gid_index : 0;
    const bool search = !named && port.link_layer == IBV_LINK_LAYER_ETHERNET;
    const int end = search ? std::min(port.gid_tbl_len, 256) : first + 1;

    constexpr int kBestMerit = 7;
    int best = -1;
    for (int index = first; index < end && best < kBestMerit; ++index) {
        ibv_gid_entry entry{};
        if (calls().query_gid(context(), settings_.port, index, &entry, 0, sizeof entry) != 0 ||
            gid_preference(entry) <= best) {
            continue;
        }
        best = gid_preference(entry);
        settings_.gid_index = index;
        std::ranges::copy(entry.gid.raw, address_.gid.begin());
    }
    if (best >= 0) return {};
    if (named) {
        return fault(Code::kInvalid, "{} has no GID at BERTH_VERBS_GID_INDEX={}", name_, first);
    }
    return fault(Code::kUnavailable, "{} has no GID; has its interface an address?", name_);
}

ibv_ah_attr Device::path_to(const Address& peer) const {
    ibv_ah_attr path{};
    path.dlid = peer.lid;
    path.sl = settings_.service_level;
    path.port_num = settings_.port;
    const bool same_subnet = std::equal(&peer.gid[0], &peer.gid[8], address_.gid.begin());
    if (always_routed_ || !same_subnet) {
        path.is_global = 1;
        std::ranges::copy(peer.gid, path.grh.dgid.raw);
        path.grh.sgid_index = settings_.gid_index;
        path.grh.hop_limit = 64;
        path.grh.traffic_class = settings_.traffic_class;
    }
    return path;
}

tl::unexpected<Fault> Device::refusal(const char* what) const {
    const int code = errno;
    auto failure = fault_errno("{}: cannot {}", name_, what);
    Fault& explained = failure.value();
    rlimit locked{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    // Drivers differ in the errno that they give for the limit.
    if (code == EAGAIN) {
        explained.message += "; the rdma cgroup's limit may have been reached";
    } else if (locked.rlim_cur != RLIM_INFINITY &&
               (code == ENOMEM || (locked.rlim_cur < kLockedBytes && code != EINVAL))) {
        explained.code = Code::kExhausted;
        explained.message += fmt::format(
            "; the locked-memory limit is {} KiB, and each endpoint needs {} KiB: raise it with "
            "ulimit -l, or have an admin set LimitMEMLOCK=infinity for slurmd and "
            "PropagateResourceLimitsExcept=MEMLOCK",
            locked.rlim_cur >> 10, kLockedBytes >> 10);
    }
    return failure;
}

template <class T, class Create>
FaultOr<Owned<T>> Device::make(const char* what, int (*destroy)(T*), Create create) const {
    auto hold = budget_->take(Resource::kVerbsObjects);
    if (!hold) return pass_on(hold);
    T* object = nullptr;
    do {
        errno = 0;
        object = create();
    } while (object == nullptr && errno == EINTR);
    if (object == nullptr) return refusal(what);
    return Owned<T>(object, {destroy, std::move(*hold)});
}

FaultOr<Owned<ibv_comp_channel>> Device::create_channel() const {
    Owned<ibv_comp_channel> channel(calls().create_comp_channel(context()),
                                    {calls().destroy_comp_channel});
    if (!channel || fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        return fault_errno("{}: cannot create a completion channel", name_);
    }
    return channel;
}

FaultOr<Owned<ibv_cq>> Device::create_cq(int entries, ibv_comp_channel* channel) const {
    return make("create a completion queue", calls().destroy_cq,
                [&] { return calls().create_cq(context(), entries, nullptr, channel, 0); });
}

FaultOr<Owned<ibv_srq>> Device::create_srq(uint32_t entries) const {
    ibv_srq_init_attr attributes{.attr = {.max_wr = entries, .max_sge = 1}};
    return make("create a shared receive queue", calls().destroy_srq,
                [&] { return calls().create_srq(domain_.get(), &attributes); });
}

FaultOr<Owned<ibv_qp>> Device::create_qp(ibv_qp_init_attr& attributes) const {
    auto hold = budget_->take(Resource::kQueuePairs);
    if (!hold) return pass_on(hold);
    auto queue_pair = make("create a queue pair", calls().destroy_qp,
                           [&] { return calls().create_qp(domain_.get(), &attributes); });
    if (queue_pair) queue_pair->get_deleter().as_queue_pair = std::move(*hold);
    return queue_pair;
}

FaultOr<Owned<ibv_ah>> Device::create_ah(const Address& peer) const {
    ibv_ah_attr path = path_to(peer);
    return make("create an address handle", calls().destroy_ah,
                [&] { return calls().create_ah(domain_.get(), &path); });
}

FaultOr<Owned<ibv_mr>> Device::register_memory(Bytes memory, int access) const {
    void* start = const_cast<std::byte*>(memory.data());
    return make("register memory", calls().deregister_mr,
                [&] { return calls().register_mr(domain_.get(), start, memory.size(), access); });
}

}  // namespace berth::transport::verbs
