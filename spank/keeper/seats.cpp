#include "spank/keeper/seats.hpp"

#include <algorithm>
#include <set>

namespace berth::keeper {

bool Seats::any_taken() const {
    return std::any_of(places_.begin(), places_.end(),
                       [](const Place& place) { return place.taken; });
}

bool Seats::any_open() const {
    return std::any_of(places_.begin(), places_.end(),
                       [](const Place& place) { return place.open > 0; });
}

std::optional<size_t> Seats::nearest_vacant(const std::function<int(int unit)>& distance,
                                            bool private_only) const {
    std::optional<size_t> best;
    std::pair<bool, int> least;
    for (size_t seat = 0; seat < places_.size(); ++seat) {
        if (places_[seat].taken || (private_only && !is_private(seat))) continue;
        // One that a rank has left comes last, since libpsm2 counts on each being taken once.
        std::pair cost(!places_[seat].expected, 0);
        for (const int unit : grant_.seats[seat].units) cost.second += distance(unit);
        if (best && cost >= least) continue;
        best = seat;
        least = cost;
    }
    return best;
}

void Seats::move(size_t seat, int unit) {
    RankGrant& rank = grant_.ranks[seat];
    rank.hfi_units = {unit};
    grant_.seats[seat] = {.index = 0,
                          .ranks = 1,
                          .contexts = rank.endpoints,
                          .units = {unit},
                          .by_socket = grant_.seats[seat].by_socket};
}

void Seats::open(size_t seat, bool expects) {
    if (!any_open()) {
        for (Place& place : places_) place.expected = expects;
    }
    places_[seat] = {.taken = true, .open = places_[seat].open + 1};
}

void Seats::close(size_t seat) {
    places_[seat].open = std::max(places_[seat].open - 1, 0);
}

void Seats::leave(size_t seat) {
    places_[seat] = {};
}

void Seats::stop_expecting() {
    for (Place& place : places_) place.expected = false;
}

Resources Seats::needed(const Inventory& inventory) const {
    Resources needed;
    if (!any_open()) return needed;
    std::set<std::pair<int, int>> shared;
    for (size_t s = 0; s < places_.size(); ++s) {
        if (places_[s].open == 0 && !places_[s].expected) continue;
        const RankGrant& rank = grant_.ranks[s];
        const Seat& seat = grant_.seats[s];
        if (rank.qps > 0) needed.qps[rank.verbs_device] += rank.qps;
        for (const int unit : rank.hfi_units) {
            const std::string& device = inventory.find_hfi(unit)->name;
            if (is_private(s)) {
                needed.contexts[device] += std::max(places_[s].open, rank.endpoints);
            } else if (shared.emplace(unit, seat.index % seat.contexts).second) {
                ++needed.contexts[device];
            }
        }
    }
    return needed;
}

Amounts Seats::sharing_groups(const Inventory& inventory) const {
    Amounts groups;
    for (size_t s = 0; s < places_.size(); ++s) {
        const Seat& seat = grant_.seats[s];
        if (!is_private(s)) groups[inventory.find_hfi(seat.units[0])->name] = seat.contexts;
    }
    return groups;
}

}  // namespace berth::keeper
