// How the ranks of one node find each other: the first rank collects their cards, and hands back a
// file of shared memory. They meet on abstract Unix sockets, and each side checks that the other is
// the same user. The file has no name and the sockets no file, so nothing can be left behind.
#pragma once

#include "common/fd.hpp"
#include "runtime/patience.hpp"
#include "runtime/roster.hpp"

namespace berth::runtime {

class Meeting {
  public:
    // `id` is the same in the node's ranks, and different for any other meeting.
    Meeting(const Identity& identity, uint64_t id, Patience& patience)
        : identity_(identity), id_(id), patience_(patience) {}

    bool is_host() const { return identity_.rank == identity_.local_ranks.front(); }

    // The host's two steps.
    Outcome<NodeCards> collect(Card own);
    Outcome<> hand_out(const Fd& file);

    // Every other rank's.
    Outcome<> hand_in(const Card& card);
    Outcome<Fd> receive();

  private:
    Outcome<Fd> call_host(uint64_t id, bool expected);
    std::string name(std::vector<int> ranks) const;

    const Identity& identity_;
    uint64_t id_;
    Patience& patience_;
    Fd second_door_;
};

}  // namespace berth::runtime
