// A launch's seats on its contexts or queue pairs, and which process has each. The plan is made
// when the first rank asks, and the others take their seats as they come.
#pragma once

#include "reservation/planner/planner.hpp"

namespace berth::keeper {

class Seats {
  public:
    explicit Seats(Grant grant) : grant_(std::move(grant)), places_(grant_.ranks.size()) {}

    const Grant& grant() const { return grant_; }
    bool is_vacant(size_t seat) const { return seat < places_.size() && !places_[seat].taken; }
    bool any_taken() const;
    bool any_open() const;
    bool is_private(size_t seat) const { return grant_.ranks[seat].sharers <= 1; }
    int endpoints_open(size_t seat) const { return places_[seat].open; }

    // `distance` is by HFI unit. A private seat needs no key in common with the others.
    std::optional<size_t> nearest_vacant(const std::function<int(int unit)>& distance,
                                         bool private_only) const;

    // Only a private seat on one rail can move.
    void move(size_t seat, int unit);

    // The first to open starts a round, in which all the others are expected unless `expects` is
    // false.
    void open(size_t seat, bool expects);
    void close(size_t seat);
    void leave(size_t seat);
    void stop_expecting();

    // What the open and the expected seats take. Nothing, while none is open.
    Resources needed(const Inventory& inventory) const;

    // The groups that share a context, by the name of their first HFI: how many each has.
    Amounts sharing_groups(const Inventory& inventory) const;

  private:
    struct Place {
        bool taken = false;
        bool expected = false;
        int open = 0;
    };

    Grant grant_;
    std::vector<Place> places_;
};

}  // namespace berth::keeper
