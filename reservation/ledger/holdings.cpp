#include "reservation/ledger/holdings.hpp"

#include <fmt/core.h>

#include <array>

namespace berth {
namespace {

constexpr std::array kResourceKinds{&Resources::contexts, &Resources::qps,
                                    &Resources::verbs_objects};

void add_to(Resources& sum, const Resources& more) {
    for (const auto kind : kResourceKinds) {
        for (const auto& [device, count] : more.*kind) (sum.*kind)[device] += count;
    }
}

}  // namespace

const JobEntry* Holdings::find_job(uint32_t job) const {
    for (const JobEntry& entry : jobs) {
        if (entry.job == job) return &entry;
    }
    return nullptr;
}

Resources Holdings::granted(std::optional<uint32_t> job) const {
    Resources sum;
    for (const StepEntry& step : steps) {
        if (!job || step.job == *job) add_to(sum, step.grant);
    }
    return sum;
}

std::map<uint32_t, Holdings::Held> Holdings::held_by_job() const {
    std::map<uint32_t, Held> held;
    for (const StepEntry& step : steps) {
        held[step.job].uid = step.uid;
        add_to(held[step.job].resources, step.grant);
    }
    for (const JobEntry& job : jobs) {
        held[job.job].uid = job.uid;
        for (const auto kind : kResourceKinds) {
            for (const auto& [device, count] : job.quota.*kind) {
                int& most = (held[job.job].resources.*kind)[device];
                most = std::max(most, count);
            }
        }
    }
    return held;
}

std::string step_name(uint32_t job, uint32_t step) {
    if (step == kBatchStep) return fmt::format("{}.batch", job);
    if (step == kInteractiveStep) return fmt::format("{}.interactive", job);
    return fmt::format("{}.{}", job, step);
}

}  // namespace berth
