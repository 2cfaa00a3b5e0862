#include "reservation/planner/quota.hpp"

#include <algorithm>
#include <climits>

namespace berth {
namespace {

int share_of(int amount, const Job& job, const Inventory& inventory) {
    if (job.cores >= inventory.schedulable_cores) return amount;
    return static_cast<int>(static_cast<long long>(amount) * job.cores /
                            inventory.schedulable_cores);
}

// Adds contexts one at a time, each to the device of which the job has the least part, so that
// the quota is divided among the HFIs as their contexts are.
Amounts grown(Amounts quota, int target, const Amounts& usable, const Amounts& room) {
    for (int have = total_of(quota); have < target; ++have) {
        const std::string* best = nullptr;
        const auto order = [&](const std::string& device) {
            return std::pair(static_cast<double>(quota[device]) / usable.at(device),
                             quota[device] - room.at(device));
        };
        for (const auto& [device, limit] : room) {
            if (quota[device] < limit && (best == nullptr || order(device) < order(*best))) {
                best = &device;
            }
        }
        if (best == nullptr) break;
        ++quota[*best];
    }
    std::erase_if(quota, [](const auto& entry) { return entry.second == 0; });
    return quota;
}

// What the other jobs leave of each device, and of the user's cap.
struct Room {
    Resources devices;
    int user = INT_MAX;
};

Room room_for(const Job& job, const Resources& usable, const Holdings& holdings,
              std::optional<int> max_per_user) {
    Room room{usable, max_per_user.value_or(INT_MAX)};
    for (const auto& [id, held] : holdings.held_by_job()) {
        if (id == job.id) continue;
        for (const auto kind : {&Resources::contexts, &Resources::qps, &Resources::verbs_objects}) {
            for (auto& [device, left] : room.devices.*kind) {
                left = std::max(0, left - amount_on(held.resources.*kind, device));
            }
        }
        if (held.uid == job.uid) room.user -= total_of(held.resources.contexts);
    }
    return room;
}

Resources usable_resources(const Inventory& inventory, const Policy& policy) {
    Resources usable;
    for (const Device& device : inventory.devices) {
        if (const int n = usable_contexts(device, policy); n > 0) usable.contexts[device.name] = n;
        if (const int n = usable_qps(device, policy); n > 0) {
            usable.qps[device.name] = n;
            if (policy.verbs_objects) usable.verbs_objects[device.name] = *policy.verbs_objects;
        }
    }
    return usable;
}

// Sets the ceiling and its reason, and returns the quota of a job that asks for none.
int set_ceiling(Allowance& allowance, const Inventory& inventory, const Policy& policy,
                const Job& job, int usable) {
    int standard = share_of(usable, job, inventory);
    if (standard == 0 && job.several_nodes) standard = 1;
    allowance.ceiling = usable;
    const auto lower_to = [&](std::optional<int> limit, std::string reason) {
        if (!limit || *limit >= allowance.ceiling) return;
        allowance.ceiling = *limit;
        allowance.reason = std::move(reason);
    };
    if (!policy.gres.empty()) {
        standard = job.gres;
        lower_to(standard, fmt::format("its count of GRES {}", policy.gres));
    } else if (!policy.borrow) {
        lower_to(standard, fmt::format("its share, with {} of {} cores", job.cores,
                                       inventory.schedulable_cores));
    }
    if (job.cores < inventory.schedulable_cores) {
        lower_to(policy.max_per_job, "the site's max_per_job");
        lower_to(policy.max_per_user, "the site's max_per_user");
    }
    return std::min(standard, allowance.ceiling);
}

Supply supply_within(const Amounts& limits, int most, const Amounts& granted,
                     const Inventory& inventory) {
    Supply supply;
    for (const Device& device : inventory.devices) {
        const int left = amount_on(limits, device.name) - amount_on(granted, device.name);
        if (left > 0 && device.free > 0) supply.contexts[device.name] = std::min(left, device.free);
    }
    supply.most = std::clamp(most - total_of(granted), 0, total_of(supply.contexts));
    return supply;
}

}  // namespace

int usable_contexts(const Device& device, const Policy& policy) {
    return device.hfi && device.active ? std::max(0, device.contexts - policy.keep_free) : 0;
}

int usable_qps(const Device& device, const Policy& policy) {
    const auto& named = policy.verbs_devices;
    const bool chosen = named.empty()
                            ? !device.outclassed
                            : std::find(named.begin(), named.end(), device.name) != named.end();
    if (!device.active || !chosen) return 0;
    if (!policy.qps) return device.qps;
    return device.qps > 0 ? std::min(*policy.qps, device.qps) : *policy.qps;
}

Allowance allow(const Inventory& inventory, const Policy& policy, const Holdings& holdings,
                const Job& job, std::optional<int> asked) {
    const Resources usable = usable_resources(inventory, policy);
    const bool whole_node = job.cores >= inventory.schedulable_cores;
    const Room room =
        room_for(job, usable, holdings, whole_node ? std::nullopt : policy.max_per_user);
    Resources granted = holdings.granted(job.id);
    for (const auto& [device, count] : job.launched) granted.contexts[device] += count;

    const JobEntry* before = holdings.find_job(job.id);
    Allowance allowance{.entry = before != nullptr ? *before : JobEntry{job.id, job.uid}};
    const int standard = set_ceiling(allowance, inventory, policy, job, total_of(usable.contexts));
    if (asked && *asked <= allowance.ceiling) allowance.entry.asked = asked;
    allowance.target = std::min(allowance.entry.asked.value_or(standard), allowance.ceiling);

    // A port that went down takes its part of the quota with it.
    Amounts& quota = allowance.entry.quota.contexts;
    for (auto& [device, count] : quota) count = std::min(count, amount_on(usable.contexts, device));
    // A job borrows all that it asked for or nothing, so that two cannot starve each other.
    const int reachable = std::min(total_of(room.devices.contexts), room.user);
    const int goal = allowance.target <= reachable
                         ? allowance.target
                         : std::min({allowance.target, standard, reachable});
    quota = grown(quota, goal, usable.contexts, room.devices.contexts);

    allowance.now = supply_within(quota, total_of(quota), granted.contexts, inventory);
    allowance.borrowable = allowance.now;
    allowance.ever.contexts = grown(quota, allowance.target, usable.contexts, usable.contexts);
    allowance.ever.most = total_of(allowance.ever.contexts);
    // A job that named its quota keeps to it.
    if (policy.borrow && policy.gres.empty() && !allowance.entry.asked) {
        allowance.borrowable =
            supply_within(room.devices.contexts, std::min(allowance.ceiling, room.user),
                          granted.contexts, inventory);
        allowance.ever = {usable.contexts, std::max(allowance.ceiling, allowance.ever.most)};
    }

    for (const auto kind : {&Resources::qps, &Resources::verbs_objects}) {
        for (const auto& [device, limit] : usable.*kind) {
            const int share = std::max(share_of(limit, job, inventory), job.several_nodes ? 1 : 0);
            int& held = (allowance.entry.quota.*kind)[device];
            held = std::max(held, std::min(share, amount_on(room.devices.*kind, device)));
            if (kind != &Resources::qps) continue;
            allowance.qps_now[device] = std::max(0, held - amount_on(granted.qps, device));
            allowance.qps_ever[device] = std::max(held, share);
        }
    }
    return allowance;
}

}  // namespace berth
