#include "reservation/planner/seating.hpp"

#include <algorithm>
#include <numeric>

namespace berth {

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

}  // namespace berth
