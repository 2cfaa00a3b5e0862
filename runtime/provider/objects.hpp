// The objects that libfabric hands to a program. core.hpp has what they all share.
#pragma once

#include <berth.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <atomic>
#include <deque>
#include <unordered_map>
#include <vector>

#include "runtime/provider/operation_tables.hpp"
#include "runtime/provider/ring.hpp"

namespace berth::provider {

inline constexpr const char* kName = "berth";
inline constexpr size_t kMaxEndpoints = 32;
inline constexpr size_t kMaxParts = 16;
// Programs size their own tables by it. Queues grow past it, but for that of one-sided calls.
inline constexpr size_t kQueueSize = 16384;
inline constexpr size_t kInjectBytes = BERTH_TRY_SEND_BYTES;

// What fi_getname() gives.
struct Name {
    berth_address address;  // The process's.
    uint8_t endpoint;
};
static_assert(sizeof(Name) == FI_NAME_MAX);

// The parts of libberth's lane. The lowest is the receiving endpoint's number.
namespace lanes {
inline constexpr unsigned kSenderShift = 5;
inline constexpr unsigned kSender = (kMaxEndpoints - 1) << kSenderShift;
inline constexpr unsigned kUntagged = 1U << 10;
inline constexpr unsigned kHasData = 1U << 11;
}  // namespace lanes

struct Fabric : fid_fabric {
    using Public = fid_fabric;
    std::atomic<int> users = 0;
};

struct Domain : fid_domain {
    using Public = fid_domain;
    Use<Fabric> fabric;
    std::atomic<int> users = 0;
};

struct Remote {
    int peer = -1;  // libberth's number for its process, or -1 once it is removed.
    uint32_t endpoint = 0;

    uint64_t key() const { return static_cast<uint64_t>(peer) * kMaxEndpoints + endpoint; }
};

// An fi_addr_t is a place in `remotes`, in a map as in a table.
struct AddressVector : fid_av {
    using Public = fid_av;
    Use<Domain> domain;
    std::atomic<int> users = 0;
    std::vector<Remote> remotes;
    std::vector<fi_addr_t> vacant;  // A heap, with the lowest on top.
    // The reverse, by Remote::key(). It is made when first needed.
    std::unordered_map<uint64_t, fi_addr_t> places;

    const Remote* find(fi_addr_t address) const {
        return address < remotes.size() && remotes[address].peer >= 0 ? &remotes[address] : nullptr;
    }
    fi_addr_t place_of(const Remote& remote);
};

struct Completion {
    fi_cq_tagged_entry entry;
    fi_addr_t source = FI_ADDR_NOTAVAIL;
    size_t cut_off = 0;
    int error = 0;
    berth_status status = BERTH_OK;
};

// It grows, so it never overflows.
struct CompletionQueue : fid_cq {
    using Public = fid_cq;
    Use<Domain> domain;
    std::atomic<int> users = 0;
    size_t entry_bytes = 0;
    Ring<Completion> completions;
    std::atomic<bool> is_signalled = false;
};

struct Counter : fid_cntr {
    using Public = fid_cntr;
    Use<Domain> domain;
    std::atomic<int> users = 0;
    std::atomic<uint64_t> successes = 0;
    std::atomic<uint64_t> errors = 0;
};

struct Operation;

// Sending or receiving.
struct Direction {
    Use<CompletionQueue> queue;
    uint64_t default_flags = 0;  // For calls that take none.
    uint64_t forced_flags = 0;   // FI_COMPLETION, unless the queue was bound as selective.
};

struct ProbedMessage {
    berth_message* message;
    berth_event found;
};

struct FiEndpoint : fid_ep {
    using Public = fid_ep;
    Use<Domain> domain;
    Use<AddressVector> addresses;
    uint32_t number = 0;
    uint64_t caps = 0;
    bool is_enabled = false;
    Direction transmit;
    Direction receive;
    Use<Counter> sends, receives, reads, writes;

    size_t least_multi_room = 64;
    std::deque<Operation*> multi_receives;            // Only the first is posted.
    std::unordered_map<void*, ProbedMessage> claims;  // By the context of the peek.

    const Remote* find(fi_addr_t address) const {
        return is_enabled ? addresses->find(address) : nullptr;
    }
};

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** info);
int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context);
int open_address_vector(fid_domain* domain, fi_av_attr* attributes, fid_av** vector, void* context);
int open_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context);
int open_counter(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** counter, void* context);
int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context);
int try_wait(fid_fabric* fabric, fid** handles, int count);
int query_atomic(fid_domain* domain, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                 uint64_t flags);

extern fi_ops_msg plain_operations;
extern fi_ops_tagged tagged_operations;
extern fi_ops_rma rma_operations;
extern fi_ops_atomic atomic_operations;
extern fi_ops_mr region_operations;

}  // namespace berth::provider
