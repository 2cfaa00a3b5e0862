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
#include <functional>
#include <optional>
#include <span>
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

    // Every unfinished request that names a peer of this transport.
    virtual void for_each_pending(Kind /*kind*/,
                                  const std::function<void(MessageRequest&)>& /*action*/) {}
};

// How endpoints that opened alone come to know each other. Each numbers its peers for itself, so a
// sender first sends a greeting: its own address, and proof that it was given the receiver's.
class Introductions {
  public:
    static constexpr size_t kMaxGreetingBytes = 96;

    virtual ~Introductions() = default;

    virtual std::string greeting_for(int peer) const = 0;
    // The peer that has sent this greeting by that transport, which is added if it is new. Nothing
    // for a stranger, or for a peer that is gone.
    virtual std::optional<int> admit(std::span<const std::byte> greeting, Kind kind) = 0;

    // A secret of this endpoint and one peer. Both arrive at the same one.
    virtual uint64_t key_with(int peer) const = 0;
    virtual std::optional<int> peer_with_key(uint64_t key, Kind kind) const = 0;
};

// What a transport is opened with. The references outlive it.
struct Wiring {
    int rank;
    int size;
    uint64_t job_id;  // The same in all ranks of this endpoint, and different for any other.
    Budget& budget;
    Inbox& inbox;
    Peers& peers;
    // Only for an endpoint that opened alone. It is its own rank 0, and `size` is a mere guess.
    Introductions* introductions = nullptr;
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
    // What fits one packet of the smallest MTU.
    static constexpr size_t kMaxImmediateBytes = 192;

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

    // The same with no request, for at most kMaxImmediateBytes. False if the message cannot leave
    // now. It is then not sent, but whatever it would have waited for is begun.
    virtual bool try_send(int peer, uint64_t tag, const Extras& extras,
                          std::span<const std::byte> bytes) = 0;

    // An endpoint that opened alone has a new peer on this transport. It may be called from inside
    // Introductions::admit().
    virtual void add_peer(int /*rank*/) {}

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
    // Called as often, whatever the wait is for. It looks for a failure of this rank's own device.
    virtual void check_device() {}

    // The peer is dead. Fails every request for it with kPeerDead, and frees what it held. The
    // transport is given no further request for it.
    virtual void abandon(int rank) = 0;

    // Whether every finished send has safely left this process. Closing calls progress() until
    // this holds, and then until it holds in every rank.
    virtual bool settled() const = 0;

    // The endpoint is about to close, and no fence will tell its peers.
    virtual void say_goodbye() {}

    virtual void add_usage(Usage& usage) const = 0;
};

}  // namespace berth::transport
