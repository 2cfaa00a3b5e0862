// How the ranks of one node find each other: the first rank, their leader, gathers their cards and
// sends back a file of shared memory. They use abstract Unix sockets, and each side checks that the
// other is the same user. The file has no name and the sockets no file, so nothing can be left
// behind.
#pragma once

#include "common/fd.hpp"
#include "runtime/open_waiter.hpp"
#include "runtime/roster.hpp"

namespace berth::runtime {

class NodeExchange {
  public:
    // `id` is the same in the node's ranks, and different for any other exchange.
    NodeExchange(const Identity& identity, uint64_t id, OpenWaiter& waiter)
        : identity_(identity), id_(id), waiter_(waiter) {}

    bool is_leader() const { return identity_.rank == identity_.local_ranks.front(); }

    // The leader's two steps.
    FaultOr<NodeCards> gather_cards(Card own);
    FaultOr<> send_file(const Fd& file);

    // Every other rank's.
    FaultOr<> send_card(const Card& card);
    FaultOr<Fd> receive_file();

  private:
    FaultOr<Fd> connect_to_leader(uint64_t id, bool expected);
    std::string name(std::vector<int> ranks) const;

    const Identity& identity_;
    uint64_t id_;
    OpenWaiter& waiter_;
    Fd file_listener_;
};

}  // namespace berth::runtime
