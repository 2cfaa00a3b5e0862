#include "reservation/planner/verbs_budget.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/environment/device_settings.hpp"
#include "reservation/planner/cores.hpp"
#include "reservation/planner/seating.hpp"

namespace berth {
namespace {

// A rank that asks for nothing gets at most a queue pair for every peer and these few more, so
// that the rest of the share stays for the job's other steps.
constexpr int kSpareQps = 16;
// Berth's provider reaches every peer through one, and connects only to its busiest.
constexpr int kProviderQps = 1 + 16;

// Slurm gives a task its submitter's limits only after the plugin's last hook. Until then the one
// to come is in the environment, after a U if --propagate asked for it, and slurmd's caps it.
uint64_t locked_memory_limit(const StepRequest& request) {
    std::string propagated = lookup(request.environment, "SLURM_RLIMIT_MEMLOCK").value_or("");
    if (propagated.starts_with('U')) propagated.erase(0, 1);
    return std::min(request.locked_memory.value_or(UINT64_MAX),
                    parse_number<uint64_t>(propagated).value_or(UINT64_MAX));
}

std::vector<int> counts_in(const Amounts& supply) {
    std::vector<int> counts;
    for (const auto& [device, count] : supply) counts.push_back(count);
    return counts;
}

// "mlx5_1 is down", for each device that the step cannot have.
std::string devices_left_out(const Situation& at, const Amounts& usable) {
    std::string text;
    for (const Device& device : at.inventory.devices) {
        if (usable.contains(device.name)) continue;
        const auto& named = at.policy.verbs_devices;
        const bool unnamed =
            !named.empty() && std::count(named.begin(), named.end(), device.name) == 0;
        text += fmt::format(" {} {}.", device.name,
                            !device.active ? "is down"
                            : unnamed      ? "is not among the site's verbs_devices"
                            : device.qps == 0 && !at.policy.qps ? "cannot be opened through verbs"
                                                                : "is not on the step's fabric");
    }
    return text;
}

// A device that the step can have, and what it gets there.
struct Rail {
    const Device* device = nullptr;
    int room = 0;
    int ranks = 0;
    int qps = 0;
};

// Where the rails span subnets, all ranks take those in the same order, so that any two meet on
// their first rail. This gives each device's place in that order.
std::vector<int> subnet_order(const std::vector<Rail>& rails, const Inventory& inventory,
                              const StepRequest& request) {
    std::vector<int> order(rails.size());
    if (request.options.verbs_rails.value_or(1) == 1) return order;
    const auto choice = request.fabric ? request.fabric : own_fabric(inventory, Policy{});
    if (!choice) return order;
    for (int place = 0; place < std::ssize(choice->shared); ++place) {
        bool holds_all = true;
        for (size_t r = 0; r < rails.size(); ++r) {
            const bool holds = has_port_on(choice->shared[place], *rails[r].device);
            if (!holds && order[r] == place) ++order[r];
            holds_all &= holds;
        }
        if (holds_all) return std::vector<int>(rails.size());
    }
    return order;
}

// The rails of each rank, as indexes. `each` is a rank's even part of the queue pairs, on one rail.
std::vector<std::vector<int>> choose_rails(const std::vector<Rail>& rails, const Grant& grant,
                                           const Inventory& inventory, const StepRequest& request,
                                           const Allowance& allowance, int each) {
    Distances distances(request.ranks.size());
    std::vector<int> room;
    std::vector<int> places;
    std::vector<int> held;
    const std::vector<int> order = subnet_order(rails, inventory, request);
    for (const Rail& rail : rails) {
        const int beyond = kBeyondAnyDistance * order[room.size()];
        room.push_back(rail.room);
        places.push_back(rail.room / each);
        held.push_back(amount_on(allowance.qps_ever, rail.device->name) - rail.room);
        const Distance distance(inventory.topology, *rail.device);
        for (size_t r = 0; r < distances.size(); ++r) {
            distances[r].push_back(beyond +
                                   distance.to(grant.ranks[r].cpus, request.ranks[r].gpus));
        }
    }
    // A device takes only as many ranks as it can give their even part, where that seats them all.
    const bool evenly = rails_in(places, static_cast<int>(distances.size())) >= least_qps(request);
    return seat_on_rails(distances, request.options.verbs_rails.value_or(1), evenly ? places : room,
                         held);
}

// Brings the step up to `total`, on the devices that it uses if they have room.
void top_up(std::vector<Rail>& rails, int total) {
    for (const Rail& rail : rails) total -= rail.qps;
    for (const bool in_use : {true, false}) {
        for (Rail& rail : rails) {
            const int more = (rail.ranks > 0) == in_use ? std::min(total, rail.room - rail.qps) : 0;
            rail.qps += more;
            total -= more;
        }
    }
}

}  // namespace

int least_qps(const StepRequest& request) {
    return static_cast<int>(request.ranks.size()) * request.options.verbs_rails.value_or(1);
}

bool qps_fit(const StepRequest& request, const Amounts& supply) {
    if (!request.options.verbs_rails && (supply.empty() || request.options.qps == 0)) return true;
    const int least = least_qps(request);
    const int wanted = request.options.qps.value_or(least);
    return least <= wanted && wanted <= total_of(supply) &&
           least <= rails_in(counts_in(supply), static_cast<int>(request.ranks.size()));
}

std::optional<std::string> rail_shortage(const Situation& at, const Allowance& allowance,
                                         const StepRequest& request, bool busy) {
    if (!request.options.verbs_rails) return std::nullopt;
    const int rails = *request.options.verbs_rails;
    const Amounts& supply = busy ? allowance.qps_now : allowance.qps_ever;
    std::vector<std::string> names;
    std::vector<std::string> counts;
    for (const auto& [device, count] : supply) {
        names.push_back(device);
        counts.push_back(fmt::format("{} on {}", count, device));
    }
    if (std::ssize(supply) < rails) {
        return fmt::format(
            "{} needs {} for --verbs-rails, and has {}.{}", at.inventory.node,
            count_of(rails, "verbs device"),
            names.empty() ? "none" : fmt::format("{} ({})", names.size(), join(names, ", ")),
            devices_left_out(at, supply));
    }
    const int least = least_qps(request);
    const int asked = request.options.qps.value_or(least);
    const std::string have =
        asked < least ? fmt::format("--verbs-qps is {}", asked)
        : busy        ? fmt::format("the job has {} free", join(counts, ", "))
               : fmt::format("{} {}", at.policy.borrow == Borrow::no ? "the job's share is" : "has",
                             join(counts, ", "));
    return fmt::format("{} needs {} for {} on {} each, and {}.", at.inventory.node,
                       count_of(std::max(asked, least), "queue pair"),
                       count_of(std::ssize(request.ranks), "rank"), count_of(rails, "rail"), have);
}

void grant_qps(Grant& grant, const Inventory& inventory, const StepRequest& request,
               const Allowance& allowance, const Job& job) {
    const Options& options = request.options;
    if (allowance.qps_now.empty() || options.qps == 0) return;
    std::vector<Rail> rails;
    for (const Device& device : inventory.devices) {
        if (const int room = amount_on(allowance.qps_now, device.name); room > 0)
            rails.push_back({&device, room});
    }
    const int each = options.qps.value_or(least_qps(request)) / least_qps(request);
    const auto rails_of = choose_rails(rails, grant, inventory, request, allowance, each);
    for (const std::vector<int>& its : rails_of) {
        for (const int index : its) ++rails[index].ranks;
    }
    const int most =
        names_berth_provider(request.environment) ? kProviderQps : request.world + kSpareQps;
    for (Rail& rail : rails) {
        const int quota = amount_on(allowance.verbs_share.qps, rail.device->name);
        const long long wanted = options.qps ? 1LL * rail.ranks * each
                                             : std::min<long long>(1LL * rail.ranks * most,
                                                                   part_of(quota, request, job));
        rail.qps = static_cast<int>(std::clamp<long long>(wanted, rail.ranks, rail.room));
    }
    if (options.qps) top_up(rails, *options.qps);

    // A library has one setting for all its devices, so a rank's budget is its tightest rail's.
    const Amounts& objects = allowance.verbs_share.verbs_objects;
    std::vector<int> served(rails.size());
    for (size_t r = 0; r < rails_of.size(); ++r) {
        RankGrant& rank = grant.ranks[r];
        rank.verbs_device = rails[rails_of[r][0]].device->name;
        const auto lower = [](int& budget, int to) {
            budget = budget == 0 ? to : std::min(budget, to);
        };
        for (const int index : rails_of[r]) {
            const Rail& rail = rails[index];
            const std::string& name = rail.device->name;
            if (options.verbs_rails) rank.verbs_rails.push_back(name);
            lower(rank.qps,
                  rail.qps / rail.ranks + (served[index]++ < rail.qps % rail.ranks ? 1 : 0));
            if (objects.contains(name))
                lower(rank.verbs_objects,
                      std::max(1, part_of(objects.at(name), request, job) / rail.ranks));
        }
    }
    for (const Rail& rail : rails) {
        if (rail.qps > 0) grant.resources.qps[rail.device->name] = rail.qps;
    }
}

std::optional<std::string> locked_memory_shortage(const Inventory& inventory,
                                                  const StepRequest& request) {
    const bool has_verbs = std::any_of(inventory.devices.begin(), inventory.devices.end(),
                                       [](const Device& d) { return d.active && d.qps > 0; });
    const uint64_t limit = locked_memory_limit(request);
    if (!has_verbs || request.options.qps == 0 || limit >= kLockedMemoryNeed) return std::nullopt;
    return fmt::format(
        "the locked-memory limit is {} KiB, and verbs needs at least {} KiB for each rank "
        "(raise `ulimit -l` before srun, or ask an admin for LimitMEMLOCK=infinity on slurmd and "
        "PropagateResourceLimitsExcept=MEMLOCK)",
        limit >> 10, kLockedMemoryNeed >> 10);
}

}  // namespace berth
