#include "reservation/planner/contexts.hpp"

#include <algorithm>
#include <map>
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

int slots_on(const Device& device, const ContextNeed& need, const Supply& supply) {
    return std::min(amount_on(supply.contexts, device.name), need.each_hfi.value_or(INT32_MAX)) /
           need.endpoints;
}

// libpsm2's socket is a NUMA node, whose HFIs are all next to the same CPUs.
std::vector<Lane> sockets_in(const Inventory& inventory, const ContextNeed& need,
                             const Supply& supply) {
    std::vector<Lane> sockets;
    for (const Device& device : inventory.devices) {
        if (!device.hfi || !device.active) continue;
        auto socket = std::find_if(sockets.begin(), sockets.end(), [&](const Lane& lane) {
            return lane.rails[0]->cpus == device.cpus;
        });
        if (socket == sockets.end()) socket = sockets.insert(socket, {{}, INT32_MAX});
        socket->rails.push_back(&device);
        socket->slots = std::min(socket->slots, slots_on(device, need, supply));
    }
    std::erase_if(sockets, [](const Lane& lane) { return lane.slots == 0; });
    return sockets;
}

std::vector<Lane> lanes_in(const Inventory& inventory, const ContextNeed& need,
                           const Supply& supply) {
    if (need.by_socket) return sockets_in(inventory, need, supply);
    std::vector<Lane> hfis;
    for (const Device& device : inventory.devices) {
        const int slots = slots_on(device, need, supply);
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

// The port of each slot, where the driver keeps contexts for each port, and 0 elsewhere. Left
// alone, OPX picks one by its pid and does not try the other. The slots go by what the ports have
// free, so that grants which are not open yet do not all count on the same port.
std::vector<int> deal_ports(const Device& device, int slots, const ContextNeed& need) {
    std::vector<const Port*> live;
    for (const Port& port : device.ports) {
        if (!port.active || port.contexts == 0) continue;
        if (need.opx && need.opx->port == port.number && port.free >= slots * need.endpoints)
            return std::vector<int>(slots, port.number);
        live.push_back(&port);
    }
    std::vector<int> ports;
    if (live.empty()) ports.resize(slots);
    std::map<const Port*, int> dealt;
    const auto room = [&](const Port* port) {
        return std::pair(port->free / (dealt[port] + 0.5), -dealt[port]);
    };
    while (std::ssize(ports) < slots) {
        const Port* best =
            *std::max_element(live.begin(), live.end(),
                              [&](const Port* a, const Port* b) { return room(a) < room(b); });
        ++dealt[best];
        ports.push_back(best->number);
    }
    return ports;
}

Distances distances_to(const std::vector<Lane>& lanes, const Grant& grant,
                       const Inventory& inventory, const StepRequest& request, int rails) {
    Distances distances(request.ranks.size(), std::vector<int>(lanes.size()));
    for (size_t l = 0; l < lanes.size(); ++l) {
        // A lane is no nearer for having fewer rails.
        for (int r = 0; r < rails; ++r) {
            const Device* rail = lanes[l].rails[r % lanes[l].rails.size()];
            const Distance distance(inventory.topology, *rail);
            for (size_t rank = 0; rank < distances.size(); ++rank)
                distances[rank][l] += distance.to(grant.ranks[rank].cpus, request.ranks[rank].gpus);
        }
    }
    return distances;
}

ContextNeed with_ranks_per_context(ContextNeed need, std::optional<int> ranks) {
    if (ranks && !need.exactly && need.max_share > 1) {
        need.max_share = *ranks;
        need.exactly = need.fewest();
    }
    return need;
}

ContextNeed with_opx_settings(ContextNeed need, const OpxSettings& user) {
    if (user.sharing == false) need.max_share = 1;
    need.unit = user.unit;
    return user.sharing == true ? with_ranks_per_context(need, user.endpoints_per_context) : need;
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
    if (expects_opx(request.environment)) need.opx = opx_settings_in(request.environment);
    return need;
}

ContextNeed with_user_settings(ContextNeed need, const Psm2Settings& user,
                               const Inventory& inventory, const Supply& usable) {
    if (need.opx) return with_opx_settings(need, *need.opx);
    if (user.without_hfi && !need.exactly) need.exactly = 0;
    if (user.without_sharing || user.multi_ep) need.max_share = 1;
    if (user.by_socket && need.rails == 1) {
        need.by_socket = true;
        for (const Lane& socket : sockets_in(inventory, need, usable))
            need.rails = std::max(need.rails, static_cast<int>(socket.rails.size()));
    } else if (user.multirail && need.rails == 1) {
        need.rails = std::max(static_cast<int>(usable.contexts.size()), 1);
    }
    need.unit = user.unit;
    need.each_hfi = user.cap;
    return with_ranks_per_context(need, user.ranks_per_context);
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
    const Distances distances = distances_to(lanes, grant, inventory, request, need.rails);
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
    std::vector<std::vector<int>> ports;
    for (size_t l = 0; l < lanes.size(); ++l) {
        // OPX fills each context before it opens the next, so 13 ranks take 7 of 12.
        if (need.opx && !request.options.contexts && seated[l] > 0) {
            // A grant may yet be opened by libpsm2.
            const int least = request.asking == Asking::grant ? std::min(floor, slots[l]) : 0;
            slots[l] = std::max(least, divide_up(seated[l], divide_up(seated[l], slots[l])));
        }
        ports.push_back(deal_ports(*lanes[l].rails[0], slots[l], need));
    }
    for (size_t r = 0; r < lane_of.size(); ++r) {
        const int l = lane_of[r];
        Seat& seat = grant.seats[r];
        seat.ranks = seated[l];
        seat.contexts = slots[l] * need.endpoints;
        seat.port = ports[l][seat.index % slots[l]];
        seat.by_socket = need.by_socket;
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
