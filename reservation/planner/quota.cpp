#include "reservation/planner/quota.hpp"

#include <algorithm>
#include <climits>

#include "reservation/environment/psm2_settings.hpp"
#include "reservation/planner/queue.hpp"

namespace berth {
namespace {

int share_of(int amount, const Job& job, const Inventory& inventory) {
    if (job.cores >= inventory.schedulable_cores) return amount;
    const auto share = static_cast<int>(1LL * amount * job.cores / inventory.schedulable_cores);
    // Ranks on several nodes cannot do without the fabric.
    return std::max(share, job.several_nodes ? std::min(amount, 1) : 0);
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

Resources lesser(const Resources& a, const Resources& b) {
    return a - (a - b);
}

Supply supply_of(const Amounts& contexts, int most) {
    return {contexts, std::clamp(most, 0, total_of(contexts))};
}

// A bound on the job's contexts, and what sets it.
struct Bound {
    int most = 0;
    std::string reason;

    Bound& lower_to(std::optional<int> limit, std::string why) {
        if (limit && *limit < most) *this = {*limit, std::move(why)};
        return *this;
    }
};

// Sets the ceilings, and returns the quota of a job that asks for none.
int set_ceilings(Allowance& allowance, const Situation& at, int usable) {
    const Policy& policy = at.policy;
    const Job& job = at.job;
    const int share = share_of(usable, job, at.inventory);
    const std::string its_share =
        fmt::format("its share, with {} of {} cores", job.cores, at.inventory.schedulable_cores);
    Bound promise{usable};
    Bound launch{usable};
    if (!policy.gres.empty()) {
        launch = promise.lower_to(job.gres, fmt::format("its count of GRES {}", policy.gres));
    } else if (policy.borrow != Borrow::yes) {
        promise.lower_to(share, its_share);
        if (policy.borrow == Borrow::no) launch = promise;
    }
    // A count of ranks is the user's word, which must not lift enforcement.
    if (policy.gres.empty() && policy.borrow == Borrow::need && policy.mode == Mode::enforce) {
        const int ranks = job.cores * at.inventory.topology.threads_per_core();
        launch.lower_to(std::max(share, (ranks + policy.max_share - 1) / policy.max_share),
                        "what a rank on each of its CPUs needs, under mode=enforce");
    }
    if (job.cores < at.inventory.schedulable_cores) {
        for (Bound* bound : {&promise, &launch}) {
            bound->lower_to(policy.max_per_job, "the site's max_per_job")
                .lower_to(policy.max_per_user, "the site's max_per_user");
        }
    }
    allowance.ceiling = launch.most;
    allowance.reason = launch.reason;
    allowance.most_promised = promise.most;
    allowance.promise_reason = promise.reason;
    return std::min(policy.gres.empty() ? share : job.gres, promise.most);
}

// What a job can have beyond that which it keeps from the others already.
struct Room {
    Resources held;
    Resources idle;      // Neither open nor promised, nor needed by one that waits ahead.
    int user = INT_MAX;  // What the user's other jobs leave of max_per_user.
};

Room room_for(const Situation& at, const Resources& usable, int64_t queued_ms) {
    const bool whole_node = at.job.cores >= at.inventory.schedulable_cores;
    Room room{.user = whole_node ? INT_MAX : at.policy.max_per_user.value_or(INT_MAX)};
    // What is open outside Berth comes out of keep_free first.
    Resources capacity = usable;
    for (const Device& device : at.inventory.devices) {
        if (!capacity.contexts.contains(device.name)) continue;
        int& contexts = capacity.contexts[device.name];
        contexts =
            std::min(contexts, device.contexts - amount_on(at.occupancy.outside, device.name));
    }
    room.idle = capacity;
    const bool has_waiters = std::any_of(at.holdings.steps.begin(), at.holdings.steps.end(),
                                         [](const StepEntry& step) { return step.waiting; });
    for (const auto& [id, held] : at.holdings.held_by_job()) {
        room.idle = std::move(room.idle) - held.resources;
        // No waiter can count on a promise, nor on what a suspended job has.
        const JobEntry* entry = at.holdings.find_job(id);
        if (has_waiters && at.is_suspended && at.is_suspended(id)) {
            capacity = std::move(capacity) - held.resources;
        } else if (entry != nullptr) {
            capacity = std::move(capacity) - entry->quota;
        }
        if (id == at.job.id) {
            room.held = held.resources;
        } else if (held.uid == at.job.uid) {
            room.user -= total_of(held.resources.contexts);
        }
    }
    room.idle = lesser(room.idle, left_by_waiters(at.holdings, queued_ms, capacity));
    return room;
}

// Above `standard`, a job is promised all that it asked for or nothing, so that two cannot starve
// each other.
void grow_promise(Amounts& promise, int target, int standard, const Amounts& usable,
                  const Room& room) {
    const Amounts within = lesser(room.held + room.idle, {usable}).contexts;
    const int reachable = std::min(total_of(within), room.user);
    const int goal = target <= reachable ? target : std::min({target, standard, reachable});
    promise = grown(promise, goal, usable, within);
}

int qps_under(const Policy& policy, const Device& device) {
    if (!policy.qps) return device.qps;
    return device.qps > 0 ? std::min(*policy.qps, device.qps) : *policy.qps;
}

void add_qps(Resources& usable, const Device& device, const Policy& policy, int qps) {
    if (qps <= 0) return;
    usable.qps[device.name] = qps;
    if (policy.verbs_objects) usable.verbs_objects[device.name] = *policy.verbs_objects;
}

// Queue pairs are on the best shared fabric that has any, though this node may have a far better
// one. A step that asks for them has them even if its nodes share none.
void keep_qps_to(const FabricChoice& choice, Resources& usable, const Situation& at,
                 const Options& options) {
    Resources kept{usable.contexts};
    const SharedFabric* first = nullptr;
    for (const SharedFabric& fabric : choice.shared) {
        // Rails that outnumber its devices go on to other subnets that are about as good.
        if (first != nullptr && (fabric.link_layer != first->link_layer || fabric.outclassed))
            continue;
        for (const auto& [device, port] : ports_on(fabric, at.inventory, at.policy)) {
            if (at.policy.verbs_devices.empty() || at.policy.names(device->name))
                add_qps(kept, *device, at.policy, qps_under(at.policy, *device));
        }
        if (first == nullptr && !kept.qps.empty()) first = &fabric;
        if (std::ssize(kept.qps) >= options.verbs_rails.value_or(1)) break;
    }
    if (!kept.qps.empty() || (choice.nodes_differ && !options.sizes_qps()))
        usable = std::move(kept);
}

// The HFIs that reach no other rank's. Ranks that use several HFIs, or one that the user names, may
// be on several subnets.
std::vector<std::string> stray_hfis(const FabricChoice& choice, const Inventory& inventory,
                                    const StepRequest& request) {
    const SharedFabric* fabric = choice.omni_path();
    if (fabric == nullptr || request.nodes < 2 || request.options.rails > 1) return {};
    std::vector<std::string> stray;
    for (const Device& device : inventory.devices) {
        if (device.hfi && device.active && !has_port_on(*fabric, device))
            stray.push_back(device.name);
    }
    if (stray.empty()) return {};
    const Psm2Settings user = psm2_settings_in(request.environment);
    return user.unit || user.multirail ? std::vector<std::string>{} : stray;
}

void allow_verbs(Allowance& allowance, const Situation& at, const Resources& usable,
                 const Resources& available, const Resources& taken) {
    for (const auto kind : {&Resources::qps, &Resources::verbs_objects}) {
        for (const auto& [device, limit] : usable.*kind) {
            (allowance.verbs_share.*kind)[device] = share_of(limit, at.job, at.inventory);
        }
    }
    for (const auto& [device, limit] : usable.qps) {
        const int most = at.policy.borrow == Borrow::no ? allowance.verbs_share.qps[device] : limit;
        allowance.qps_ever[device] = most;
        allowance.qps_now[device] =
            std::clamp(most - amount_on(taken.qps, device), 0, amount_on(available.qps, device));
    }
}

}  // namespace

int usable_contexts(const Device& device, const Policy& policy) {
    return device.hfi && device.active ? std::max(0, device.contexts - policy.keep_free) : 0;
}

int usable_qps(const Device& device, const Policy& policy) {
    const bool chosen =
        policy.verbs_devices.empty() ? !device.outclassed : policy.names(device.name);
    return device.active && chosen ? qps_under(policy, device) : 0;
}

int usable_contexts(const Inventory& inventory, const Policy& policy) {
    int usable = 0;
    for (const Device& device : inventory.devices) usable += usable_contexts(device, policy);
    return usable;
}

Resources usable_resources(const Inventory& inventory, const Policy& policy) {
    Resources usable;
    for (const Device& device : inventory.devices) {
        if (const int n = usable_contexts(device, policy); n > 0) usable.contexts[device.name] = n;
        add_qps(usable, device, policy, usable_qps(device, policy));
    }
    return usable;
}

bool is_crowded(const Situation& at) {
    Resources idle = usable_resources(at.inventory, at.policy);
    const int usable = total_of(idle.contexts);
    for (const auto& [job, held] : at.holdings.held_by_job()) {
        if (job != at.job.id) idle = std::move(idle) - held.resources;
    }
    return total_of(idle.contexts) < std::max(share_of(usable, at.job, at.inventory), at.job.gres);
}

Allowance allow(const Situation& at, const StepRequest& request) {
    const Job& job = at.job;
    Resources usable = usable_resources(at.inventory, at.policy);
    std::vector<std::string> stray;
    if (const auto fabric = request.fabric ? request.fabric : own_fabric(at.inventory, at.policy)) {
        keep_qps_to(*fabric, usable, at, request.options);
        stray = stray_hfis(*fabric, at.inventory, request);
    }
    const auto within_reach = [&](Amounts contexts) {
        for (const std::string& device : stray) contexts.erase(device);
        return contexts;
    };
    const Room room = room_for(at, usable, request.queued_ms);
    const JobEntry* before = at.holdings.find_job(job.id);
    Allowance allowance{.entry = before != nullptr ? *before : JobEntry{job.id, job.uid}};
    JobEntry& entry = allowance.entry;
    const int standard = set_ceilings(allowance, at, total_of(usable.contexts));
    const std::optional<int> asked = request.options.quota;
    if (asked && *asked <= allowance.most_promised) entry.asked = asked;
    allowance.quota = std::min(entry.asked.value_or(standard), allowance.most_promised);

    // A port that went down takes its part of the promise with it.
    entry.quota.contexts = lesser(entry.quota, usable).contexts;
    const bool keeps_to_promise = entry.asked || !at.policy.gres.empty();
    if (keeps_to_promise)
        grow_promise(entry.quota.contexts, allowance.quota, standard, usable.contexts, room);

    Resources taken = at.holdings.taken_by(job.id);
    if (const auto open = at.occupancy.in_promise.find(job.id);
        open != at.occupancy.in_promise.end()) {
        taken = std::move(taken) + Resources{open->second};
    }
    const Resources unspent =
        lesser(entry.quota - taken, left_by_waiters_of(entry, at.holdings, request.queued_ms));
    Resources available = unspent + room.idle;
    if (keeps_to_promise) available.contexts = unspent.contexts;
    Resources free;
    for (const Device& device : at.inventory.devices) free.contexts[device.name] = device.free;
    available.contexts = within_reach(lesser(available, free).contexts);

    const int contexts_taken = total_of(taken.contexts);
    if (keeps_to_promise) {
        allowance.share = allowance.now = supply_of(available.contexts, INT_MAX);
        allowance.ever = supply_of(within_reach(grown(entry.quota.contexts, allowance.quota,
                                                      usable.contexts, usable.contexts)),
                                   INT_MAX);
    } else {
        allowance.now =
            supply_of(available.contexts, std::min(allowance.ceiling, room.user) - contexts_taken);
        const int left = std::min(allowance.quota - contexts_taken, allowance.now.most);
        allowance.share = supply_of(grown({}, left, usable.contexts, available.contexts), INT_MAX);
        allowance.ever = supply_of(within_reach(usable.contexts), allowance.ceiling);
    }
    allow_verbs(allowance, at, usable, available, taken);
    return allowance;
}

int part_of(int amount, const StepRequest& request, const Job& job) {
    // `srun --exclusive` narrows its step to the tasks' cores, though it is the job's only one.
    const int cores = request.own_allocation ? job.cores : static_cast<int>(request.cores.size());
    const Fraction part = request.part.value_or(Fraction{cores, job.cores});
    return part.of >= part.in ? amount : static_cast<int>(1LL * amount * part.of / part.in);
}

}  // namespace berth
