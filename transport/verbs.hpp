// The way into transport/verbs/. Nothing here needs rdma-core's headers, and libibverbs is loaded
// only on a node that has a verbs device.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "transport/transport.hpp"

struct ibv_context;
struct ibv_pd;
struct ibv_qp;
struct ibv_qp_init_attr;

namespace berth::transport {

struct VerbsDevice {
    std::string name;
    int64_t max_qps = 0;  // For the whole device.
};

// For a process with no grant. Nothing if the device cannot be opened, or libibverbs is missing.
std::optional<VerbsDevice> query_verbs_device(const std::string& name);

struct VerbsOptions {
    std::string device;
    int64_t max_qps = 1;  // For this endpoint. The budget may run out sooner.
};

// kOverGrant if the budget has no room for the one queue pair and few objects that it must have.
FaultOr<std::unique_ptr<Transport>> open_verbs(const Wiring& wiring, const VerbsOptions& options);

// A device opened for a user's own protocol. Its calls are safe from any thread. Destroying it
// destroys the queue pairs that are left.
class NativeVerbs {
  public:
    virtual ~NativeVerbs() = default;

    virtual ibv_context* context() const = 0;
    virtual ibv_pd* protection_domain() const = 0;
    virtual int port() const = 0;
    virtual int gid_index() const = 0;

    // kOverGrant past the budget; kExhausted if the device refuses.
    virtual FaultOr<ibv_qp*> create_qp(ibv_qp_init_attr& attributes) = 0;
    // kInvalid if it did not come from create_qp().
    virtual FaultOr<> destroy_qp(ibv_qp* qp) = 0;
};

FaultOr<std::unique_ptr<NativeVerbs>> open_native_verbs(const std::string& device, Budget& budget);

}  // namespace berth::transport
