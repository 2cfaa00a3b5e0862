#include "reservation/ledger/holdings.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace berth {
namespace {

Resources with_added(Resources sum, const Resources& more, int sign) {
    for (const auto kind : kResourceKinds) {
        for (const auto& [device, count] : more.*kind) (sum.*kind)[device] += sign * count;
        std::erase_if(sum.*kind, [](const auto& entry) { return entry.second <= 0; });
    }
    return sum;
}

template <class Counts>
Resources sum_of_steps(const std::vector<StepEntry>& steps, Counts counts) {
    Resources sum;
    for (const StepEntry& step : steps) {
        if (counts(step)) sum = std::move(sum) + step.grant;
    }
    return sum;
}

// For each job, its promise or the sum of those of its steps that count, whichever is more.
template <class Counts>
std::map<uint32_t, Holdings::Held> by_job(const Holdings& holdings, Counts counts) {
    std::map<uint32_t, Holdings::Held> held;
    for (const StepEntry& step : holdings.steps) {
        if (!counts(step)) continue;
        Holdings::Held& its = held[step.job];
        its = {step.uid, std::move(its.resources) + step.grant};
    }
    for (const JobEntry& job : holdings.jobs) {
        Holdings::Held& its = held[job.job];
        its = {job.uid, (its.resources - job.quota) + job.quota};
    }
    return held;
}

}  // namespace

Resources operator+(Resources sum, const Resources& more) {
    return with_added(std::move(sum), more, 1);
}

Resources operator-(Resources rest, const Resources& less) {
    return with_added(std::move(rest), less, -1);
}

const JobEntry* Holdings::find_job(uint32_t job) const {
    for (const JobEntry& entry : jobs) {
        if (entry.job == job) return &entry;
    }
    return nullptr;
}

const StepEntry* Holdings::find_step(const StepEntry& like) const {
    for (const StepEntry& entry : steps) {
        if (entry.is_same(like)) return &entry;
    }
    return nullptr;
}

void Holdings::put(const JobEntry& job) {
    std::erase_if(jobs, [&](const JobEntry& other) { return other.job == job.job; });
    jobs.push_back(job);
}

void Holdings::put(const StepEntry& step) {
    erase(step);
    steps.push_back(step);
}

void Holdings::erase(const StepEntry& step) {
    std::erase_if(steps, [&](const StepEntry& other) { return other.is_same(step); });
}

Resources Holdings::granted() const {
    return sum_of_steps(steps, [](const StepEntry& step) { return !step.is_claim(); });
}

Resources Holdings::claimed() const {
    return sum_of_steps(steps, [](const StepEntry& step) { return step.is_claim(); });
}

Resources Holdings::taken_by(uint32_t job) const {
    return sum_of_steps(steps, [&](const StepEntry& step) { return step.job == job; });
}

Amounts Holdings::promised() const {
    Resources sum;
    for (const auto& [job, held] : by_job(*this, [](const StepEntry& s) { return s.promised; })) {
        sum = std::move(sum) + held.resources;
    }
    return sum.contexts;
}

std::map<uint32_t, Holdings::Held> Holdings::held_by_job() const {
    return by_job(*this, [](const StepEntry& /*step*/) { return true; });
}

std::string step_name(uint32_t job, uint32_t step) {
    if (step == kBatchStep) return fmt::format("{}.batch", job);
    if (step == kInteractiveStep) return fmt::format("{}.interactive", job);
    return fmt::format("{}.{}", job, step);
}

}  // namespace berth
