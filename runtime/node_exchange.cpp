#include "runtime/node_exchange.hpp"

#include <algorithm>
#include <map>

#include "common/fd_passing.hpp"
#include "common/local_socket.hpp"

namespace berth::runtime {
namespace {

// Far above a card with four addresses, a long message and a list of scattered CPUs.
constexpr size_t kMaxCardBytes = 64 << 10;
// A caller speaks at once, so few are ever open, whatever the number of ranks.
constexpr size_t kMaxOpenCalls = 64;
constexpr int kLongestRetryMilliseconds = 64;

Fd exchange_socket() {
    return Fd(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

FaultOr<Fd> listen_at(uint64_t id) {
    Fd listener = exchange_socket();
    const LocalName name(id);
    if (listener && ::bind(listener.get(), name.get(), name.size()) == 0 &&
        ::listen(listener.get(), SOMAXCONN) == 0)
        return listener;
    return fault_errno("cannot listen for the node's other ranks");
}

bool is_same_user(const Fd& socket) {
    return peer_user(socket.get()) == ::geteuid();
}

// No descriptor if nobody of ours was there.
FaultOr<Fd> accept_rank(const Fd& listener) {
    Fd caller(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!caller && errno != EAGAIN) return fault_errno("cannot accept the node's other ranks");
    return caller && is_same_user(caller) ? std::move(caller) : Fd();
}

}  // namespace

std::string NodeExchange::name(std::vector<int> ranks) const {
    return transport::name_ranks(std::move(ranks), [&](int) { return identity_.node; });
}

FaultOr<NodeCards> NodeExchange::gather_cards(Card own) {
    if (identity_.local_ranks.size() == 1) return NodeCards{identity_.node, {std::move(own)}};
    auto file_listener = listen_at(id_ + 1);
    if (!file_listener) return pass_on(file_listener);
    file_listener_ = std::move(*file_listener);
    const auto listener = listen_at(id_);
    if (!listener) return pass_on(listener);

    std::map<int, Card> cards;
    cards[identity_.rank] = std::move(own);
    const auto missing = [&] {
        std::vector<int> ranks = identity_.local_ranks;
        std::erase_if(ranks, [&](int rank) { return cards.contains(rank); });
        return name(ranks);
    };
    std::vector<Fd> callers;
    std::string bytes(kMaxCardBytes, '\0');
    while (cards.size() < identity_.local_ranks.size()) {
        std::vector<pollfd> fds{{callers.size() < kMaxOpenCalls ? listener->get() : -1, POLLIN, 0}};
        for (const Fd& caller : callers) fds.push_back({caller.get(), POLLIN, 0});
        if (auto waited = waiter_.wait(fds, OpenWaiter::kLookMilliseconds, missing); !waited)
            return pass_on(waited);
        for (size_t i = 0; i < callers.size(); ++i) {
            if (fds[i + 1].revents == 0) continue;
            const ssize_t count =
                ::recv(Fd(callers[i].release()).get(), bytes.data(), bytes.size(), 0);
            if (count <= 0) continue;
            auto read = decode_cards({bytes.data(), static_cast<size_t>(count)}, kNodeVersion);
            if (!read) return pass_on(read);
            Card& card = read->cards.front();
            if (std::ranges::binary_search(identity_.local_ranks, card.rank))
                cards.emplace(card.rank, card);
        }
        if (fds[0].revents != 0) {
            auto caller = accept_rank(*listener);
            if (!caller) return pass_on(caller);
            callers.push_back(std::move(*caller));
        }
        std::erase_if(callers, [](const Fd& caller) { return !caller; });
    }
    NodeCards node{identity_.node, {}};
    for (auto& [rank, card] : cards) node.cards.push_back(std::move(card));
    return node;
}

FaultOr<> NodeExchange::send_file(const Fd& file) {
    char byte = 0;
    iovec body{&byte, 1};
    for (size_t left = identity_.local_ranks.size() - 1; left > 0;) {
        const auto missing = [&] { return fmt::format("{} more on its node", left); };
        if (auto waited = waiter_.wait_for(file_listener_.get(), missing); !waited) return waited;
        const auto caller = accept_rank(file_listener_);
        if (!caller) return pass_on(caller);
        if (!*caller) continue;
        // The kernel limits how many descriptors a user may have on their way.
        while (send_with_fds(caller->get(), {&body, 1}, {file.get(), -1}) < 0 &&
               errno == ETOOMANYREFS) {
            if (auto waited = waiter_.wait({}, 1, missing); !waited) return waited;
        }
        --left;
    }
    return {};
}

// With `expected`, the leader is known to have been listening.
FaultOr<Fd> NodeExchange::connect_to_leader(uint64_t id, bool expected) {
    const LocalName listener(id);
    const std::string leader = name({identity_.local_ranks.front()});
    for (int pause = 1;; pause = std::min(2 * pause, kLongestRetryMilliseconds)) {
        Fd socket = exchange_socket();
        if (socket && ::connect(socket.get(), listener.get(), listener.size()) == 0) {
            if (is_same_user(socket)) return socket;
            return fault(Code::kSystem, "another user holds the socket on which {} should listen",
                         leader);
        }
        if (errno == ECONNREFUSED && expected)
            return fault(Code::kPeerDead, "{} gave up opening its endpoint", leader);
        if (errno != ECONNREFUSED && errno != EAGAIN) return fault_errno("cannot reach {}", leader);
        const auto missing = [&] {
            return identity_.rank == identity_.local_ranks[1] ? leader : "";
        };
        if (auto waited = waiter_.wait({}, pause, missing); !waited) return pass_on(waited);
    }
}

FaultOr<> NodeExchange::send_card(const Card& card) {
    const auto socket = connect_to_leader(id_, false);
    if (!socket) return pass_on(socket);
    const std::string bytes = encode_cards({identity_.node, {card}}, kNodeVersion);
    if (::send(socket->get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0) return {};
    return fault_errno("cannot send this rank's addresses to the node's first");
}

FaultOr<Fd> NodeExchange::receive_file() {
    const auto socket = connect_to_leader(id_ + 1, true);
    if (!socket) return pass_on(socket);
    // The leader says who is missing.
    if (auto waited = waiter_.wait_for(socket->get(), [] { return ""; }); !waited)
        return pass_on(waited);
    char byte = 0;
    iovec body{&byte, 1};
    ReceivedMessage message = receive_with_fds(socket->get(), {&body, 1}, 1);
    if (message.size <= 0) {
        return fault(Code::kPeerDead, "{} gave up opening its endpoint",
                     name({identity_.local_ranks.front()}));
    }
    if (!message.fds[0]) return fault(Code::kExhausted, "this rank has too many open files");
    return std::move(message.fds[0]);
}

}  // namespace berth::runtime
