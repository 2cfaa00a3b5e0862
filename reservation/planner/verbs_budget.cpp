#include "reservation/planner/verbs_budget.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/planner/cores.hpp"
#include "reservation/planner/seating.hpp"

namespace berth {
namespace {

// A rank that asks for nothing gets at most a queue pair for every peer and these few more, so
// that the rest of the share stays for the job's other steps.
constexpr int kSpareQps = 16;

// Slurm gives a task its submitter's limits only after the plugin's last hook. Until then the one
// to come is in the environment, after a U if --propagate asked for it, and slurmd's caps it.
uint64_t locked_memory_limit(const StepRequest& request) {
    std::string propagated = lookup(request.environment, "SLURM_RLIMIT_MEMLOCK").value_or("");
    if (propagated.starts_with('U')) propagated.erase(0, 1);
    return std::min(request.locked_memory.value_or(UINT64_MAX),
                    parse_number<uint64_t>(propagated).value_or(UINT64_MAX));
}

}  // namespace

bool qps_fit(const StepRequest& request, const Amounts& supply) {
    if (supply.empty() || request.options.qps == 0) return true;
    const int ranks = static_cast<int>(request.ranks.size());
    const int wanted = request.options.qps.value_or(ranks);
    return ranks <= wanted && wanted <= total_of(supply);
}

void grant_qps(Grant& grant, const Inventory& inventory, const StepRequest& request,
               const Allowance& allowance, const Job& job) {
    if (allowance.qps_now.empty() || request.options.qps == 0) return;
    const int ranks = static_cast<int>(request.ranks.size());
    std::vector<const Device*> devices;
    std::vector<int> room;
    Distances distances(request.ranks.size());
    for (const Device& device : inventory.devices) {
        if (amount_on(allowance.qps_now, device.name) == 0) continue;
        devices.push_back(&device);
        room.push_back(allowance.qps_now.at(device.name));
        const Distance distance(inventory.topology, device.cpus);
        for (size_t r = 0; r < distances.size(); ++r) {
            distances[r].push_back(distance.to(grant.ranks[r].cpus, request.ranks[r].gpus));
        }
    }

    // A device takes only as many ranks as it can give their even part, where that seats them all.
    const int each = request.options.qps.value_or(ranks) / ranks;
    std::vector<int> places;
    long long all_places = 0;
    for (const int qps : room) all_places += places.emplace_back(qps / each);
    const std::vector<int> device_of = seat_ranks(distances, std::vector<int>(devices.size()),
                                                  all_places >= ranks ? places : room);
    std::vector<int> seated(devices.size());
    for (const int d : device_of) ++seated[d];

    std::vector<int> qps(devices.size());
    for (size_t d = 0; d < devices.size(); ++d) {
        const int quota = amount_on(allowance.verbs_share.qps, devices[d]->name);
        const long long wanted =
            request.options.qps ? 1LL * seated[d] * each
                                : std::min<long long>(1LL * seated[d] * (request.world + kSpareQps),
                                                      part_of(quota, request, job));
        qps[d] = static_cast<int>(std::clamp<long long>(wanted, seated[d], room[d]));
    }
    if (request.options.qps) {
        int left = *request.options.qps;
        for (const int count : qps) left -= count;
        for (const bool in_use : {true, false}) {
            for (size_t d = 0; d < devices.size(); ++d) {
                const int more = (seated[d] > 0) == in_use ? std::min(left, room[d] - qps[d]) : 0;
                qps[d] += more;
                left -= more;
            }
        }
    }

    std::vector<int> served(devices.size());
    for (size_t r = 0; r < device_of.size(); ++r) {
        const int d = device_of[r];
        RankGrant& rank = grant.ranks[r];
        rank.verbs_device = devices[d]->name;
        rank.qps = qps[d] / seated[d] + (served[d]++ < qps[d] % seated[d] ? 1 : 0);
        const auto& objects = allowance.verbs_share.verbs_objects;
        if (objects.contains(rank.verbs_device)) {
            const int limit = part_of(objects.at(rank.verbs_device), request, job);
            rank.verbs_objects = std::max(1, limit / seated[d]);
        }
    }
    for (size_t d = 0; d < devices.size(); ++d) {
        if (qps[d] > 0) grant.resources.qps[devices[d]->name] = qps[d];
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
