#include "runtime/alone/alone.hpp"

#include <sys/stat.h>

#include <thread>

#include "common/file.hpp"
#include "common/text.hpp"
#include "runtime/claim/protocol.h"
#include "runtime/closing.hpp"
#include "runtime/devices.hpp"
#include "transport/random.hpp"

namespace berth::runtime {
namespace {

using namespace std::chrono_literals;
using transport::tcp::Listener;

// All such endpoints may meet, so they have one.
constexpr uint64_t kCommonJobId = 0x0be5'a10e'0be5'a10e;
// Transports size themselves by it.
constexpr int kLikelyPeers = 1024;
// TCP takes two descriptors for a peer, and the usual soft limit is 1,024.
constexpr int kFewRemoteRanks = 128;
constexpr auto kReadingInterval = 100ms;
constexpr int kMaxDatagramsPerTick = 256;
// No launcher tells of a peer's death, and PSM2 serves no other peer while it waits for one.
// libpsm2's own thread answers for a peer that is computing, unless it shares a context, as only
// ranks do.
constexpr auto kPsm2ConnectTimeout = 30s;
// For a port that is free for both TCP and UDP.
constexpr int kMaxPortsTried = 32;

// A segment is found in an IPC namespace, and its doorbell in a network namespace.
uint32_t shm_domain() {
    std::string text = read_file("/proc/sys/kernel/random/boot_id", 64).value_or("");
    for (const char* path : {"/proc/self/ns/ipc", "/proc/self/ns/net"}) {
        struct stat status {};
        ::stat(path, &status);
        text += encode(status.st_ino);
    }
    return static_cast<uint32_t>(fingerprint(text + encode(::geteuid())) >> 16);
}

}  // namespace

Kinds choose_alone_transports(const ProcessResources& held, bool as_rank, bool is_spawned) {
    Kinds kinds = allowed_transports(held.allowance, held.settings);
    // Those that share a context must all open it. And libpsm2 cannot tell a context's next owner
    // from its last, so it is a poor choice for peers that come and go.
    if (!as_rank && (held.allowance.grant.sharers > 1 || !held.settings.transports))
        kinds.remove(Kind::kPsm2);
    if (as_rank && !is_spawned && held.identity.is_on_one_node() && kinds.has(Kind::kShm))
        return kinds & Kinds{Kind::kShm, Kind::kTcp};
    return kinds;
}

Alone::Alone(ProcessResources held)
    : held_(std::move(held)),
      endpoint_(0, std::max(held_.identity.size, kLikelyPeers), kCommonJobId, *held_.budget) {}

FaultOr<std::unique_ptr<Alone>> Alone::open(const AloneOptions& options,
                                            const Environment& environment) {
    auto given = read_given(environment);
    if (!given) return pass_on(given);
    if (options.transports) given->settings.transports = options.transports;
    LaunchIdentity launch = options.as_rank ? read_launch(environment) : LaunchIdentity{};
    launch.identity.node = host_name();
    // It is PSM2's key where no grant has one.
    launch.identity.job_name =
        fmt::format("{:016x}{:016x}", ::geteuid(),
                    fingerprint(lookup(environment, "SLURM_JOB_ID").value_or("")));
    auto held = take_holdings(*given, launch.identity, environment,
                              options.for_mpi ? BERTH_CALLER_BERTH_FABRIC : nullptr);
    if (!held) return pass_on(held);
    if (!options.as_rank) held->allowance.psm2.connect_timeout = kPsm2ConnectTimeout;
    const Kinds kinds = choose_alone_transports(*held, options.as_rank, launch.is_spawned);
    if (kinds.empty()) {
        return fault(Code::kUnavailable, "this process may use none of the transports {}",
                     given->settings.transports.value_or(Kinds()).names());
    }
    std::unique_ptr<Alone> alone(new Alone(std::move(*held)));
    if (auto started = alone->start(options, launch, kinds, environment); !started)
        return pass_on(started);
    return alone;
}

FaultOr<Listener> Alone::listen(bool for_questions) {
    auto place = transport::tcp::find_place(held_.settings.tcp_interface);
    if (!place && place.error().code == Code::kUnavailable)
        place = transport::tcp::find_place("lo");
    if (!place) return pass_on(place);
    for (int tried = 1;; ++tried) {
        auto listener = transport::tcp::listen_at(*place);
        if (!listener || !for_questions) return listener;
        const SocketAddress address = transport::tcp::socket_address(listener->place);
        questions_.reset(::socket(place->family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
        if (questions_ && ::bind(questions_.get(), &address.any, sizeof address) == 0)
            return listener;
        if (errno != EADDRINUSE || tried == kMaxPortsTried)
            return fault_errno("cannot open a UDP socket");
    }
}

FaultOr<> Alone::start(const AloneOptions& options, const LaunchIdentity& launch, Kinds kinds,
                       const Environment& environment) {
    const Identity& me = held_.identity;
    const RuntimeSettings& settings = held_.settings;
    auto table = std::make_unique<PeerTable>(
        endpoint_, me.node + "," + lookup(environment, "SLURM_JOB_NODELIST").value_or(""));
    table_ = table.get();
    endpoint_.stand_alone(*table);
    if (options.for_mpi) endpoint_.inbox().keep_all();
    if (options.for_mpi && me.size - std::ssize(me.local_ranks) > kFewRemoteRanks)
        raise_descriptor_limit();

    const auto secret = transport::random_value<uint64_t>();
    if (!secret) return pass_on(secret);
    AloneAddress own{
        *secret, options.as_rank ? std::min(me.rank, AloneAddress::kNoRank) : AloneAddress::kNoRank,
        node_hash(me.node)};
    std::optional<Listener> listener;
    if (kinds.has(Kind::kTcp) || options.as_rank) {
        auto listening = listen(options.as_rank);
        // With no network at all, shared memory still serves.
        if (!listening && (kinds == Kinds{Kind::kTcp} || !settings.tcp_interface.empty()))
            return pass_on(listening);
        if (listening) {
            own.place = listening->place;
            listener = std::move(*listening);
        } else {
            kinds.remove(Kind::kTcp);
        }
    }
    auto opened = open_transports(held_, endpoint_.wiring(), kinds, std::move(listener));
    if (!opened) return pass_on(opened);
    if (const auto& shm = opened->transports.shm) {
        if (auto made = shm->make_own_mailbox(own.secret); !made) return made;
        own.shm_domain = shm_domain();
    }
    // A spawned launch may get the contexts of an earlier one, which its parent has talked to.
    own.psm2_key = checksum(encode(held_.allowance.psm2.job_key, options.as_rank, launch.is_spawned,
                                   launch.spawn_name));
    const auto all = opened->transports.all();
    for (size_t kind = 0; kind < all.size(); ++kind) {
        if (all[kind] != nullptr) own.set(static_cast<Kind>(kind), all[kind]->address());
    }
    table->set_own(own);
    transports_ = table->address(0).kinds.names();

    const bool speaks = me.rank == me.local_ranks.front();
    if (speaks && !opened->notice.empty())
        transport::tell_user(fmt::format("{}: {}", me.node, opened->notice));
    if (me.rank == 0 && held_.allowance.has_fabric && !settings.transports && !settings.quiet)
        table->warn_of_tcp(me.node + " reaches");

    if (options.as_rank && own.place) begin_inquiries();
    const size_t cpus = std::max(std::thread::hardware_concurrency(), 1U);
    const auto ranks_per_cpu = static_cast<int>((me.local_ranks.size() + cpus - 1) / cpus);
    const bool crowded = held_.allowance.grant.oversubscribed || ranks_per_cpu > 1;
    const auto idling = settings.idling.value_or(crowded ? transport::Idling::kSleep
                                                         : transport::Idling::kAdaptive);
    endpoint_.start(
        std::move(opened->transports), std::move(table),
        {idling, settings.stall, settings.stall_advice,
         inquiry_ ? static_cast<StallObserver*>(this) : nullptr, options.for_mpi, ranks_per_cpu});
    return {};
}

void Alone::begin_inquiries() {
    const auto send = [this](const AloneAddress& to, std::string_view datagram) {
        if (!to.place) return;
        const SocketAddress address = transport::tcp::socket_address(*to.place);
        ::sendto(questions_.get(), datagram.data(), datagram.size(), 0, &address.any,
                 sizeof address);
    };
    inquiry_.emplace(*table_, held_.settings.stall,
                     Inquiry::Links{send, [this] { return endpoint_.awaited_peers(); },
                                    [this](const std::string& text) {
                                        transport::tell_user(text, held_.settings.stall_advice);
                                    }});
}

void Alone::tick(transport::Clock::time_point now, transport::Clock::duration waited) {
    if (!inquiry_ || (now < next_reading_ && !inquiry_->is_asking())) return;
    next_reading_ = now + kReadingInterval;
    if (waited > kReadingInterval && endpoint_.is_bypassed() &&
        !names_a_peer(endpoint_.awaited_peers()))
        waited = {};
    std::array<char, Inquiry::kMaxDatagramBytes> bytes;
    for (int taken = 0; taken < kMaxDatagramsPerTick; ++taken) {
        const ssize_t size = ::recv(questions_.get(), bytes.data(), bytes.size(), 0);
        if (size < 0) break;
        inquiry_->take({bytes.data(), static_cast<size_t>(size)}, waited);
    }
    inquiry_->tick(now, waited);
}

void Alone::close() {
    settle(endpoint_, kClosingGrace);
    endpoint_.say_goodbye();
}

void Alone::abandon() {
    abandon_shared_memory(endpoint_);
}

}  // namespace berth::runtime
