#include "transport/endpoint.hpp"

#include <algorithm>

namespace berth::transport {
namespace {

// Enough to empty a mailbox or a socket's buffer, and an end to a flood from other peers.
constexpr int kMaxDrainingPolls = 100'000;
// Peers to look at in one check. Successive checks take turns, and a node's ranks share findings.
constexpr size_t kPeersPerCheck = 32;
// Enough for a newcomer to connect and greet.
constexpr int kDormantPolls = 16;
// A mailbox's worth.
constexpr int kProbingPolls = 512;

}  // namespace

void RankEndpoint::start(Transports transports, std::unique_ptr<Directory> directory,
                         const WaitOptions& options) {
    transports_ = std::move(transports);
    directory_ = std::move(directory);
    options_ = options;
    start_polling();
    check_cursor_ = static_cast<size_t>(rank());

    if (is_alone()) size_ = 1;
    std::array<bool, kSelf + 1> used{};
    routes_.resize(static_cast<size_t>(size()));
    for (int peer = 0; peer < size(); ++peer) {
        const uint8_t route =
            peer == rank() ? kSelf : static_cast<uint8_t>(directory_->route(peer));
        routes_[static_cast<size_t>(peer)] = route;
        used[route] = true;
    }
    const auto unused = [&](Kind kind) { return !is_alone() && !used[static_cast<size_t>(kind)]; };
    if (unused(Kind::kShm)) transports_.shm.reset();
    if (unused(Kind::kPsm2)) transports_.psm2.reset();
    if (unused(Kind::kVerbs)) transports_.verbs.reset();
    if (unused(Kind::kTcp)) transports_.tcp.reset();

    std::ranges::copy(transports_.all(), carriers_.begin());
    carriers_[kSelf] = &loopback_;

    if (is_alone()) return;
    for (const Kind kind : {Kind::kPsm2, Kind::kVerbs, Kind::kTcp}) use(kind);
    if (transports_.psm2) any_route_ = static_cast<uint8_t>(Kind::kPsm2);
}

void RankEndpoint::use(Kind kind) {
    if (kind == Kind::kPsm2) psm2_ = transports_.psm2.get();
    if (kind == Kind::kVerbs) verbs_ = transports_.verbs.get();
    if (kind == Kind::kTcp) tcp_ = transports_.tcp.get();
}

bool RankEndpoint::is_dormant(const Transport* transport) const {
    return transport != nullptr && transport != shm() && transport != psm2_ &&
           transport != verbs_ && transport != tcp_;
}

bool RankEndpoint::poll_dormant() {
    bool moved = false;
    for (Transport* transport : transports_.all()) {
        for (int polls = 0; polls < kDormantPolls && is_dormant(transport) && transport->progress();
             ++polls)
            moved = true;
    }
    return moved;
}

int RankEndpoint::add_peer(Kind kind) {
    routes_.push_back(static_cast<uint8_t>(kind));
    use(kind);
    carriers_[static_cast<size_t>(kind)]->add_peer(size_);
    return size_++;
}

Inbox::Waiting* RankEndpoint::probe(const MessageRequest& receive) {
    Inbox::Waiting* found = inbox_.find(receive);
    if (found != nullptr) return found;
    poll();
    // With no receive posted, a transport hands over one message at a time.
    for (int polls = 0;
         polls < kProbingPolls && (progress() || (psm2_ != nullptr && psm2_->pull_one()));)
        ++polls;
    found = inbox_.find(receive);
    polling_.probed_for = found == nullptr ? receive.peer : kAnySource;
    return found;
}

void RankEndpoint::for_each_pending(Kind kind, const std::function<void(MessageRequest&)>& action) {
    pool_.for_each_pending([&](MessageRequest& request) {
        if (!request.one_sided && request.peer != kAnySource && reached_by(request.peer, kind))
            action(request);
    });
}

std::vector<int> RankEndpoint::awaited_peers() {
    std::vector<int> ranks;
    for (const int rank : {polling_.refused_by, polling_.probed_for}) {
        if (rank != kAnySource) ranks.push_back(rank);
    }
    pool_.for_each_pending([&](const MessageRequest& request) { ranks.push_back(request.peer); });
    std::ranges::sort(ranks);
    ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
    return ranks;
}

void RankEndpoint::say_goodbye() {
    for (Transport* transport : transports_.all()) {
        if (transport != nullptr) transport->say_goodbye();
    }
}

void RankEndpoint::cancel(MessageRequest& request) {
    if (request.code != Code::kPending || !is_receive(request)) return;
    if (inbox_.withdraw(request)) {
        request.fail(Code::kCancelled);
    } else if (reached_by(request.peer, Kind::kPsm2)) {
        transports_.psm2->cancel(request);
    }
}

FaultOr<std::string> RankEndpoint::address_of(int rank, Kind kind) {
    std::string address = rank >= 0 && rank < size() ? directory_->address_of(rank, kind) : "";
    if (!address.empty()) return address;
    return fault(Code::kUnreachable, "rank {} has no {} address", rank,
                 kKindNames[static_cast<size_t>(kind)]);
}

bool RankEndpoint::reached_by(int rank, Kind kind) const {
    return routes_[static_cast<size_t>(rank)] == static_cast<uint8_t>(kind);
}

void RankEndpoint::report_dead(int rank, std::string reason) {
    if (!is_gone(rank)) reported_.push_back({rank, std::move(reason), true});
}

void RankEndpoint::report_closed(int rank) {
    if (!is_gone(rank)) reported_.push_back({rank, "it has closed its endpoint", false});
}

void RankEndpoint::check_peers(std::vector<int> ranks) {
    if (verbs_ != nullptr) verbs_->check_device();
    // For a receive from any source, only the node's ranks are cheap enough to look at.
    if (std::erase(ranks, kAnySource) != 0 && shm() != nullptr && !is_alone()) {
        ranks.insert(ranks.end(), shm()->ranks().begin(), shm()->ranks().end());
    }
    for (size_t count = std::min(ranks.size(), kPeersPerCheck); count > 0; --count) {
        const int peer = ranks[check_cursor_++ % ranks.size()];
        if (Transport* carrier = carriers_[routes_[static_cast<size_t>(peer)]])
            carrier->check_peer(peer);
    }
    if (shm() != nullptr) shm()->notice_departures();
    for (const int peer : directory_->dead_ranks()) {
        if (peer >= 0 && peer < size()) report_dead(peer, "the launcher says that it has died");
    }
}

void RankEndpoint::remove_lost_peers() {
    while (!reported_.empty()) {
        const std::vector<Loss> losses = std::exchange(reported_, {});
        // What they sent before they went is still delivered.
        for (int polls = 0; polls < kMaxDrainingPolls && progress();) ++polls;
        for (const Loss& loss : losses) remove_peer(loss);
    }
}

void RankEndpoint::remove_peer(const Loss& loss) {
    const uint8_t route = routes_[static_cast<size_t>(loss.rank)];
    if (route == kGone || route == kSelf) return;
    routes_[static_cast<size_t>(loss.rank)] = kGone;
    losses_.emplace(loss.rank, loss.reason);
    inbox_.abandon(loss.rank);
    carriers_[route]->abandon(loss.rank);
    if (route == static_cast<uint8_t>(Kind::kPsm2)) {
        pool_.for_each_pending([&](MessageRequest& request) {
            if (request.peer == loss.rank && !request.one_sided) transports_.psm2->forget(request);
        });
    }
    // Others may yet come to an endpoint that opened alone.
    if (is_alone()) return;
    if (loss.died && !first_death_) first_death_ = loss.rank;
    const bool last = losses_.size() + 1 == routes_.size();
    if (last) any_route_ = kGone;
    if (last || loss.died) inbox_.abandon(kAnySource);
}

std::string RankEndpoint::explain_loss(int rank) const {
    if (rank == kAnySource && !first_death_) return "every other rank has closed its endpoint";
    if (rank == kAnySource) rank = *first_death_;
    const std::string gone = name({rank}) + " is gone";
    if (const auto loss = losses_.find(rank); loss != losses_.end())
        return gone + ": " + loss->second;
    // A transport may fail a request before its peer has been removed.
    const auto reported = std::ranges::find(reported_, rank, &Loss::rank);
    return reported == reported_.end() ? gone : gone + ": " + reported->reason;
}

std::string RankEndpoint::name(std::vector<int> ranks) const {
    return directory_->name(std::move(ranks));
}

bool RankEndpoint::settled() const {
    return one_sided_.settled() &&
           std::ranges::all_of(transports_.all(), [](const Transport* each) {
               return each == nullptr || each->settled();
           });
}

Usage RankEndpoint::usage() const {
    Usage usage;
    usage.buffer_bytes = pool_.memory_bytes() + inbox_.memory_bytes() + routes_.size();
    for (const Transport* transport : transports_.all()) {
        if (transport != nullptr) transport->add_usage(usage);
    }
    return usage;
}

size_t RankEndpoint::pending_requests() {
    size_t count = 0;
    pool_.for_each_pending([&](const MessageRequest&) { ++count; });
    return count;
}

}  // namespace berth::transport
