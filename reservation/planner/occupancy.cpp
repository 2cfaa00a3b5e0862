#include "reservation/planner/occupancy.hpp"

#include <algorithm>

namespace berth {
namespace {

int open_unaccounted(const Device& device, const Holdings& holdings) {
    int open = device.contexts - device.free;
    for (const StepEntry& step : holdings.steps) {
        if (step.opened) open -= amount_on(step.grant.contexts, device.name);
    }
    return std::max(open, 0);
}

// Removes those of `users` that `belongs`, and returns how many they were.
template <class Belongs>
int take_users(std::vector<const HfiUser*>& users, Belongs belongs) {
    return static_cast<int>(
        std::erase_if(users, [&](const HfiUser* user) { return belongs(*user); }));
}

}  // namespace

bool HfiUser::descends_from(const std::vector<Process>& processes) const {
    return std::any_of(processes.begin(), processes.end(),
                       [this](const Process& process) { return lineage.contains(process.pid); });
}

std::set<uid_t> users_in_doubt(const std::vector<Device>& devices, const Holdings& holdings) {
    std::set<uid_t> users;
    for (const Device& device : devices) {
        if (open_unaccounted(device, holdings) == 0) continue;
        for (const StepEntry& step : holdings.steps) {
            if (!step.opened && amount_on(step.grant.contexts, device.name) > 0)
                users.insert(step.uid);
        }
        for (const JobEntry& job : holdings.jobs) {
            if (amount_on(job.quota.contexts, device.name) > 0) users.insert(job.uid);
        }
    }
    return users;
}

Occupancy occupancy_of(const std::vector<Device>& devices, const Holdings& holdings,
                       const std::vector<HfiUser>& users) {
    Occupancy occupancy;
    for (const Device& device : devices) {
        int unexplained = open_unaccounted(device, holdings);
        if (unexplained == 0) continue;
        std::vector<const HfiUser*> left;
        for (const HfiUser& user : users) {
            if (user.unit == device.unit) left.push_back(&user);
        }
        // Descriptors that share a context look like any others, so each counts as a context.
        const auto explain = [&](int descriptors, int most) {
            const int contexts = std::clamp(most, 0, std::min(descriptors, unexplained));
            unexplained -= contexts;
            return contexts;
        };
        for (const StepEntry& step : holdings.steps) {
            const int held = amount_on(step.grant.contexts, device.name);
            if (held == 0) continue;
            const int its = take_users(left, [&](const HfiUser& user) {
                return user.descends_from(step.tasks) || user.lineage.contains(step.group);
            });
            if (!step.opened) explain(its, held);
        }
        // An entry may name no processes. Then any of its user's that are left may be the job's.
        for (const bool by_user : {false, true}) {
            for (const JobEntry& job : holdings.jobs) {
                if (job.processes.empty() != by_user) continue;
                const int unspent =
                    amount_on((job.quota - holdings.taken_by(job.job)).contexts, device.name);
                if (unspent == 0) continue;
                int wanted = unspent;
                const int its = take_users(left, [&](const HfiUser& user) {
                    return by_user ? user.uid == job.uid && wanted-- > 0
                                   : user.descends_from(job.processes);
                });
                if (const int open = explain(its, unspent); open > 0)
                    occupancy.in_promise[job.job][device.name] = open;
            }
        }
        if (unexplained > 0) occupancy.outside[device.name] = unexplained;
    }
    return occupancy;
}

}  // namespace berth
