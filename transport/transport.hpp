// What every transport does for an endpoint.
//
// One thread at a time calls a transport, and there is no progress thread: a peer that is busy
// computing answers nothing, for any length of time, and is not dead. No call blocks. The path of a
// small message allocates nothing once it is warm. All traffic between two ranks takes one
// transport, which delivers it once and in order. A rank never sends to itself through one.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "transport/budget.hpp"
#include "transport/fault.hpp"
#include "transport/request.hpp"

namespace berth::transport {

class Inbox;

// In order of preference.
enum class Kind : int { kShm = 0, kPsm2 = 1, kVerbs = 2, kTcp = 3 };
inline constexpr std::array<std::string_view, 4> kKindNames{"shm", "psm2", "verbs", "tcp"};

// The rest of the job, as a transport sees it.
class Peers {
  public:
    virtual ~Peers() = default;

    // What that rank's transport of this kind gave as its address(). It costs microseconds and
    // allocates, so ask once for each peer, when first needed. Not for use while opening.
    virtual FaultOr<std::string> address_of(int rank, Kind kind) = 0;

    // Whether traffic with that rank takes the transport of this kind.
    virtual bool reached_by(int /*rank*/, Kind /*kind*/) const { return true; }

    // Tells of proof that a peer is gone. Transport::abandon() follows, after this transport's
    // current call has returned.
    virtual void report_dead(int rank, std::string reason) = 0;

    // The same for a peer that has closed its endpoint in good order.
    virtual void report_closed(int rank) { report_dead(rank, "it has closed its endpoint"); }
};

// What a transport is opened with. The references outlive it.
struct Wiring {
    int rank;
    int size;
    uint64_t job_id;  // The same in all ranks of this endpoint, and different for any other.
    Budget& budget;
    Inbox& inbox;
    Peers& peers;
};

// What is in use now, and two running totals. Budget counts the rest.
struct Usage {
    uint64_t connections = 0;
    uint64_t address_handles = 0;
    uint64_t memory_regions = 0;
    uint64_t registered_bytes = 0;
    uint64_t buffer_bytes = 0;  // The transport's own memory, registered or not.
    uint64_t evictions = 0;
    uint64_t retransmissions = 0;
};

// How an idle endpoint may wait for a transport.
struct Sleep {
    int fd = -1;  // Becomes readable when there is work, or -1.
    std::chrono::microseconds at_most = std::chrono::microseconds::max();  // 0: there is work.
};

class Transport {
  public:
    Transport() = default;
    Transport(const Transport&) = delete;
    Transport& operator=(const Transport&) = delete;
    // Leaves unfinished requests as they are, and makes sure that no device still uses them.
    virtual ~Transport() = default;

    // Bytes that let a peer reach this rank. Keep them few: every rank may hold everyone's.
    virtual std::string address() const = 0;

    // Starts sending `size` bytes at `data` to `peer`, or queues them. Finishes the request, in
    // this call or a later one, as soon as the buffer may be reused.
    virtual void send(MessageRequest& request) = 0;

    // A receive has matched the message that Inbox::announce() was told of with `cookie`. Moves
    // its first wanted() bytes, which may be none, then finishes this request and the sender's.
    // It may be called from inside announce().
    virtual void fetch(MessageRequest& receive, uint64_t cookie) = 0;

    // Does what can be done now, and says whether anything happened. An idle endpoint calls it in
    // a tight loop.
    virtual bool progress() = 0;

    // Called before the endpoint sleeps. progress() is called after it wakes.
    virtual Sleep prepare_sleep() = 0;

    // Called about once a second for a peer that a wait depends on. A transport that can prove
    // a peer dead looks now.
    virtual void check_peer(int /*rank*/) {}

    // The peer is dead. Fails every request for it with kPeerDead, and frees what it held. The
    // transport is given no further request for it.
    virtual void abandon(int rank) = 0;

    // Whether every finished send has safely left this process. Closing calls progress() until
    // this holds, and then until it holds in every rank.
    virtual bool settled() const = 0;

    virtual void add_usage(Usage& usage) const = 0;
};

}  // namespace berth::transport
