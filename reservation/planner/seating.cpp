#include "reservation/planner/seating.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

namespace berth {
namespace {

using Rails = std::vector<std::vector<int>>;  // By rank.

std::vector<int> numbers_below(size_t count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

template <class Cost>
void sort_by(std::vector<int>& items, Cost cost) {
    std::sort(items.begin(), items.end(),
              [&](int a, int b) { return std::pair(cost(a), a) < std::pair(cost(b), b); });
}

// What the ranks would get if no device were full. A rank takes all that are nearer than its last
// rail, and has a choice among those that are as near. Those with the least choice go first.
Rails nearest_rails(const Distances& distances, int rails, const std::vector<int>& other_load) {
    Rails chosen(distances.size());
    Rails choices(distances.size());
    std::vector<int> load(other_load.size());
    for (size_t r = 0; r < distances.size(); ++r) {
        std::vector<int> sorted = distances[r];
        std::sort(sorted.begin(), sorted.end());
        for (int d = 0; d < std::ssize(load); ++d) {
            if (distances[r][d] == sorted[rails - 1]) choices[r].push_back(d);
            if (distances[r][d] >= sorted[rails - 1]) continue;
            chosen[r].push_back(d);
            ++load[d];
        }
    }
    std::vector<int> order = numbers_below(distances.size());
    sort_by(order, [&](int r) { return choices[r].size(); });
    for (const int r : order) {
        sort_by(choices[r], [&](int d) { return std::pair(load[d], other_load[d]); });
        choices[r].resize(rails - chosen[r].size());
        for (const int d : choices[r]) {
            chosen[r].push_back(d);
            ++load[d];
        }
    }
    return chosen;
}

// Moves ranks off the devices that are full, to the nearest that no other rank is counting on.
void spill(Rails& chosen, const Distances& distances, int rails, std::vector<int> places) {
    std::vector<int> wanted(places.size());
    for (const std::vector<int>& its : chosen) {
        for (const int d : its) ++wanted[d];
    }
    if (std::equal(wanted.begin(), wanted.end(), places.begin(), std::less_equal())) return;
    std::vector<int> taken(places.size());
    std::vector<int> order = numbers_below(places.size());
    for (size_t r = 0; r < chosen.size(); ++r) {
        const std::vector<int> nearest = std::exchange(chosen[r], {});
        for (const int d : nearest) --wanted[d];
        sort_by(order, [&](int d) {
            const bool other = std::find(nearest.begin(), nearest.end(), d) == nearest.end();
            return std::tuple(other, other && places[d] <= wanted[d], distances[r][d], taken[d]);
        });
        // The later ranks must still find different rails, so scarce places are rationed.
        const int later = static_cast<int>(chosen.size() - r - 1);
        long long spare = rails_in(places, later) - 1LL * rails * later;
        for (const int d : order) {
            const bool scarce = places[d] <= later;
            if (std::ssize(chosen[r]) == rails || places[d] == 0 || (scarce && spare == 0))
                continue;
            spare -= scarce ? 1 : 0;
            --places[d];
            ++taken[d];
            chosen[r].push_back(d);
        }
    }
}

}  // namespace

std::vector<int> demand_for(const Distances& distances, size_t devices) {
    std::vector<int> demand(devices);
    for (const std::vector<int>& to : distances) {
        size_t best = 0;
        for (size_t d = 1; d < devices; ++d) {
            if (std::pair(to[d], demand[d]) < std::pair(to[best], demand[best])) best = d;
        }
        ++demand[best];
    }
    return demand;
}

std::vector<int> seat_ranks(const Distances& distances, const std::vector<int>& least,
                            const std::vector<int>& most) {
    const size_t devices = most.size();
    std::vector<int> places = demand_for(distances, devices);
    for (size_t d = 0; d < devices; ++d) places[d] = std::clamp(places[d], least[d], most[d]);
    int excess = std::accumulate(places.begin(), places.end(), -static_cast<int>(distances.size()));
    for (size_t d = 0; excess != 0; d = (d + 1) % devices) {
        const int step = excess > 0 ? -1 : 1;
        if (places[d] + step < least[d] || places[d] + step > most[d]) continue;
        places[d] += step;
        excess += step;
    }

    // The nearest pairs go first, so a rank that spills over never displaces one at home.
    std::vector<std::tuple<int, size_t, size_t>> pairs;
    pairs.reserve(distances.size() * devices);
    for (size_t rank = 0; rank < distances.size(); ++rank) {
        for (size_t d = 0; d < devices; ++d) pairs.emplace_back(distances[rank][d], rank, d);
    }
    std::sort(pairs.begin(), pairs.end());
    std::vector<int> seats(distances.size(), -1);
    for (const auto& [distance, rank, d] : pairs) {
        if (seats[rank] >= 0 || places[d] == 0) continue;
        seats[rank] = static_cast<int>(d);
        --places[d];
    }
    return seats;
}

long long rails_in(const std::vector<int>& places, int ranks) {
    long long rails = 0;
    for (const int count : places) rails += std::min(count, ranks);
    return rails;
}

std::vector<std::vector<int>> seat_on_rails(const Distances& distances, int rails,
                                            const std::vector<int>& most,
                                            const std::vector<int>& other_load) {
    Rails chosen = nearest_rails(distances, rails, other_load);
    spill(chosen, distances, rails, most);
    // Some libraries use only a rank's first rail, so those are spread too.
    std::vector<int> firsts(most.size());
    for (size_t r = 0; r < chosen.size(); ++r) {
        sort_by(chosen[r], [&](int d) { return std::pair(distances[r][d], firsts[d]); });
        ++firsts[chosen[r][0]];
    }
    return chosen;
}

}  // namespace berth
