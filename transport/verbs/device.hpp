// An open verbs device with one active port, and the only place that makes objects on it. Each is
// counted against the budget for as long as it lives, and must go before the device does.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/ibverbs.hpp"
#include "transport/budget.hpp"
#include "transport/fault.hpp"
#include "transport/verbs.hpp"
#include "transport/verbs/fabric.hpp"
#include "transport/verbs/path_settings.hpp"

namespace berth::transport::verbs {

// What one endpoint needs to lock: its buffers, a real device's queues, and a chunk each way.
inline constexpr size_t kLockedBytes = size_t{4} << 20;

template <class T>
struct Destroyer {
    int (*destroy)(T*) = nullptr;
    Budget::Hold as_object;
    Budget::Hold as_queue_pair;

    void operator()(T* object) {
        destroy(object);
        as_object = {};
        as_queue_pair = {};
    }
};

template <class T>
using Owned = std::unique_ptr<T, Destroyer<T>>;

class Device {
  public:
    // The first that has an active port and speaks InfiniBand's transport, as RoCE does.
    static std::optional<VerbsDevice> query(const std::string& name);
    static FaultOr<Device> open(const std::string& name, Budget& budget);

    const Ibverbs& calls() const { return *calls_; }
    Budget& budget() const { return *budget_; }
    const std::string& name() const { return name_; }
    ibv_context* context() const { return context_.get(); }
    ibv_pd* protection_domain() const { return domain_.get(); }
    const PathSettings& settings() const { return settings_; }  // With the port and GID as chosen.
    const Address& address() const { return address_; }         // With no queue pair.

    // The path to a peer, for an address handle or a connection.
    ibv_ah_attr path_to(const Address& peer) const;

    // kOverGrant past the budget; kExhausted if the device refuses.
    FaultOr<Owned<ibv_comp_channel>> create_channel() const;
    FaultOr<Owned<ibv_cq>> create_cq(int entries, ibv_comp_channel* channel) const;
    FaultOr<Owned<ibv_srq>> create_srq(uint32_t entries) const;
    FaultOr<Owned<ibv_qp>> create_qp(ibv_qp_init_attr& attributes) const;
    FaultOr<Owned<ibv_ah>> create_ah(const Address& peer) const;
    FaultOr<Owned<ibv_mr>> register_memory(Bytes memory, int access) const;

  private:
    Device() = default;

    FaultOr<> choose_port();
    FaultOr<> choose_gid(const ibv_port_attr& port);
    template <class T, class Create>
    FaultOr<Owned<T>> make(const char* what, int (*destroy)(T*), Create create) const;
    tl::unexpected<Fault> refusal(const char* what) const;

    const Ibverbs* calls_ = nullptr;
    Budget* budget_ = nullptr;
    std::string name_;
    PathSettings settings_;
    Address address_;
    bool always_routed_ = false;  // Every packet carries a global route header.
    Owned<ibv_context> context_;
    Owned<ibv_pd> domain_;
};

}  // namespace berth::transport::verbs
