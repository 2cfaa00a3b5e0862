#include "reservation/planner/queue.hpp"

#include <algorithm>

namespace berth {
namespace {

// `part` gives how much of an entry's resources comes out of `capacity`.
template <class Part>
Resources left_in(const Resources& capacity, const Holdings& holdings, int64_t queued_ms,
                  Part part) {
    Resources left = capacity;
    for (const auto kind : kResourceKinds) {
        for (auto& [device, count] : left.*kind) {
            long long needed = 0;
            int64_t first_ms = INT64_MAX;
            for (const StepEntry& step : holdings.steps) {
                if (!step.waiting || step.queued_ms >= queued_ms) continue;
                const int wanted = amount_on(part(step, step.wants).*kind, device);
                // Keeping others out does nothing for one that needs more than will come free.
                if (wanted == 0 || wanted > count) continue;
                needed += wanted;
                first_ms = std::min(first_ms, step.queued_ms);
            }
            for (const StepEntry& step : holdings.steps) {
                if (step.queued_ms > first_ms)
                    needed += amount_on(part(step, step.grant).*kind, device);
            }
            count = static_cast<int>(std::max(0LL, count - needed));
        }
    }
    return left;
}

}  // namespace

Resources left_by_waiters(const Holdings& holdings, int64_t queued_ms, const Resources& capacity) {
    return left_in(capacity, holdings, queued_ms, [&](const StepEntry& step, const Resources& all) {
        const JobEntry* job = holdings.find_job(step.job);
        return job != nullptr ? all - job->quota : all;
    });
}

Resources left_by_waiters_of(const JobEntry& job, const Holdings& holdings, int64_t queued_ms) {
    return left_in(job.quota, holdings, queued_ms,
                   [&](const StepEntry& step, const Resources& all) {
                       return step.job == job.job ? all : Resources{};
                   });
}

Queue queue_in(const Holdings& holdings, const Resources& capacity,
               const std::function<bool(JobAndStep)>& has_seen_room) {
    Resources idle = capacity;
    for (const auto& [job, held] : holdings.held_by_job()) idle = std::move(idle) - held.resources;
    std::multimap<int64_t, const StepEntry*> waiters;
    for (const StepEntry& step : holdings.steps) {
        if (step.waiting) waiters.emplace(step.queued_ms, &step);
    }
    Queue queue;
    for (const auto& [queued_ms, waiter] : waiters) {
        const StepEntry& step = *waiter;
        // A launch may also draw on its job's promise, and on its step's grant.
        Resources room = idle;
        if (const JobEntry* job = holdings.find_job(step.job))
            room = std::move(room) + (job->quota - holdings.taken_by(step.job));
        for (const StepEntry& other : holdings.steps) {
            if (other.job == step.job && other.step == step.step && !other.is_claim())
                room = std::move(room) + other.grant;
        }
        const bool has_room = total_of(step.wants.contexts) <= total_of(room.contexts) &&
                              total_of(step.wants.qps) <= total_of(room.qps);
        const JobAndStep id{step.job, step.step};
        queue.try_emplace(id, Place{queued_ms}).first->second.has_room |= has_room;
        if (has_room && has_seen_room && has_seen_room(id)) idle = std::move(idle) - step.wants;
    }
    return queue;
}

}  // namespace berth
