#include "reservation/planner/contexts.hpp"

#include <algorithm>
#include <numeric>

#include "reservation/planner/seating.hpp"

namespace berth {
namespace {

int divide_up(int count, int by) {
    return (count + by - 1) / by;
}

// The HFIs that one rank uses together. libpsm2 applies one cap and one pair of rank hints to all
// of a rank's rails, so ranks that share contexts must share all their rails. A slot is a context
// on each rail for each endpoint.
struct Lane {
    std::vector<const Device*> rails;
    int slots = 0;
};

int slot_size(const ContextNeed& need) {
    return need.endpoints * need.rails;
}

std::vector<Lane> lanes_in(const Inventory& inventory, const ContextNeed& need,
                           const Supply& supply) {
    std::vector<Lane> hfis;
    for (const Device& device : inventory.devices) {
        const int contexts =
            std::min(amount_on(supply.contexts, device.name), need.each_hfi.value_or(INT32_MAX));
        const int slots = contexts / need.endpoints;
        if (slots > 0 && need.unit.value_or(device.unit) == device.unit)
            hfis.push_back({{&device}, slots});
    }
    if (need.rails == 1) return hfis;
    // A lane has as many slots as its smallest rail, so HFIs of like size go together.
    std::stable_sort(hfis.begin(), hfis.end(),
                     [](const Lane& a, const Lane& b) { return a.slots > b.slots; });
    std::vector<Lane> lanes;
    for (size_t first = 0; first + need.rails <= hfis.size(); first += need.rails) {
        Lane& lane = lanes.emplace_back(Lane{{}, hfis[first + need.rails - 1].slots});
        for (int rail = 0; rail < need.rails; ++rail)
            lane.rails.push_back(hfis[first + rail].rails[0]);
        std::sort(lane.rails.begin(), lane.rails.end());
    }
    return lanes;
}

// Each slot goes where the most ranks wait for one, beyond the `seeded` ones.
std::vector<int> deal_slots(const std::vector<Lane>& lanes, const std::vector<int>& demand,
                            std::vector<int> slots, int total) {
    for (int dealt = std::accumulate(slots.begin(), slots.end(), 0); dealt < total; ++dealt) {
        const auto pressure = [&](size_t l) {
            const bool wanted = slots[l] < demand[l];
            return std::pair(wanted ? demand[l] / (slots[l] + 0.5) : 0.0, slots[l] > 0);
        };
        size_t best = lanes.size();
        for (size_t l = 0; l < lanes.size(); ++l) {
            if (slots[l] == lanes[l].slots) continue;
            if (best == lanes.size() || pressure(l) > pressure(best)) best = l;
        }
        ++slots[best];
    }
    return slots;
}

// MVAPICH replaces the rank hints with the whole node's. libpsm2 then sizes its groups as if every
// rank were on its HFI, and fails above 8, so each HFI in use should have `floor` slots.
std::optional<std::vector<int>> deal_for_node_wide_hints(const std::vector<Lane>& lanes,
                                                         const std::vector<int>& demand, int total,
                                                         int floor) {
    std::vector<Lane> kept = lanes;
    std::vector<int> slots = deal_slots(lanes, demand, std::vector<int>(lanes.size()), total);
    std::vector<size_t> order(lanes.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](size_t a, size_t b) { return slots[a] > slots[b]; });
    int left = total;
    int room = 0;
    for (const size_t l : order) {
        const bool keep =
            (slots[l] > 0 || room < total) && lanes[l].slots >= floor && left >= floor;
        slots[l] = keep ? floor : 0;
        left -= slots[l];
        if (!keep) kept[l].slots = 0;
        room += kept[l].slots;
    }
    if (room < total) return std::nullopt;
    return deal_slots(kept, demand, slots, total);
}

}  // namespace

int ContextNeed::fewest() const {
    return static_cast<int>(
        std::min<long long>(1LL * divide_up(ranks, max_share) * endpoints * rails, INT32_MAX));
}

ContextNeed context_need(const StepRequest& request, const Policy& policy) {
    const Options& options = request.options;
    ContextNeed need{
        .ranks = static_cast<int>(request.ranks.size()),
        .endpoints = options.endpoints.value_or(1),
        .rails = options.rails.value_or(1),
        .max_share = options.contexts || request.may_crowd ? kMaxSharers : policy.max_share,
        .exactly = options.contexts};
    // libpsm2 shares nothing once a rank has several endpoints. Steps with one key would join
    // each other's shared contexts.
    if (need.endpoints > 1 || request.multi_ep || options.job_key) need.max_share = 1;
    return need;
}

ContextNeed with_user_settings(ContextNeed need, const Psm2Settings& user, int hfis) {
    if (user.without_hfi && !need.exactly) need.exactly = 0;
    if (user.without_sharing || user.multi_ep) need.max_share = 1;
    if (user.multirail && need.rails == 1) need.rails = std::max(hfis, 1);
    need.unit = user.unit;
    need.each_hfi = user.cap;
    if (user.ranks_per_context && !need.exactly && need.max_share > 1) {
        need.max_share = *user.ranks_per_context;
        need.exactly = need.fewest();
    }
    return need;
}

int context_capacity(const Inventory& inventory, const ContextNeed& need, const Supply& supply) {
    int slots = 0;
    for (const Lane& lane : lanes_in(inventory, need, supply)) slots += lane.slots;
    return std::min(slots, supply.most / slot_size(need)) * slot_size(need);
}

bool contexts_fit(const Inventory& inventory, const ContextNeed& need, const Supply& supply) {
    if (need.exactly == 0) return true;
    const int wanted = need.exactly.value_or(need.fewest());
    return wanted >= need.fewest() && wanted <= supply.most &&
           wanted - wanted % slot_size(need) <= context_capacity(inventory, need, supply);
}

void grant_contexts(Grant& grant, const Inventory& inventory, const StepRequest& request,
                    const ContextNeed& need, const Supply& supply, int fair_share) {
    if (need.exactly == 0) return;
    const int size = slot_size(need);
    const int capacity = context_capacity(inventory, need, supply) / size;
    const int total = need.exactly ? *need.exactly / size
                                   : std::max(need.fewest() / size,
                                              std::min({need.ranks, fair_share / size, capacity}));

    const std::vector<Lane> lanes = lanes_in(inventory, need, supply);
    Distances distances(request.ranks.size(), std::vector<int>(lanes.size()));
    for (size_t l = 0; l < lanes.size(); ++l) {
        for (const Device* rail : lanes[l].rails) {
            const Distance distance(inventory.topology, rail->cpus);
            for (size_t r = 0; r < distances.size(); ++r) {
                distances[r][l] += distance.to(grant.ranks[r].cpus, request.ranks[r].gpus);
            }
        }
    }
    const std::vector<int> demand = demand_for(distances, lanes.size());
    const int ratio = divide_up(need.ranks, total);
    std::vector<int> slots = deal_slots(lanes, demand, std::vector<int>(lanes.size()), total);
    const int floor = divide_up(need.ranks, kMaxSharers);
    // A claim's hints are set as the endpoint opens, after the MPI's own.
    if (ratio > 1 && request.asking == Asking::grant &&
        std::any_of(slots.begin(), slots.end(), [&](int n) { return n > 0 && n < floor; })) {
        if (auto safe = deal_for_node_wide_hints(lanes, demand, total, floor)) {
            slots = std::move(*safe);
        } else {
            grant.notes.emplace_back(
                "an MPI that sets MPI_LOCALNRANKS itself, such as MVAPICH, cannot share contexts "
                "this tightly on several HFIs");
        }
    }

    std::vector<int> most = slots;
    for (int& places : most) places *= ratio;
    const std::vector<int> lane_of =
        seat_ranks(distances, total <= need.ranks ? slots : std::vector<int>(lanes.size()), most);
    std::vector<int> seated(lanes.size());
    for (size_t r = 0; r < lane_of.size(); ++r) grant.seats[r].index = seated[lane_of[r]]++;
    for (size_t r = 0; r < lane_of.size(); ++r) {
        const int l = lane_of[r];
        Seat& seat = grant.seats[r];
        seat.ranks = seated[l];
        seat.contexts = slots[l] * need.endpoints;
        RankGrant& rank = grant.ranks[r];
        for (const Device* rail : lanes[l].rails) seat.units.push_back(rail->unit);
        rank.hfi_units = seat.units;
        rank.endpoints = need.endpoints;
        rank.sharers = divide_up(seat.ranks - seat.index % slots[l], slots[l]);
    }
    for (size_t l = 0; l < lanes.size(); ++l) {
        if (slots[l] == 0) continue;
        for (const Device* rail : lanes[l].rails) {
            grant.resources.contexts[rail->name] = slots[l] * need.endpoints;
        }
    }
}

}  // namespace berth
