// Made-up nodes for the planner.
#pragma once

#include <gmock/gmock.h>

#include "reservation/environment/exports.hpp"
#include "reservation/planner/planner.hpp"

namespace berth {

// CPUs are numbered as on x86: every core's first thread, then every core's second.
inline Topology make_topology(int packages, int cores_each, int threads = 1) {
    Topology topology;
    const int cores = packages * cores_each;
    for (int core = 0; core < cores; ++core) {
        topology.cores.push_back({{}, core / cores_each, core / cores_each});
        for (int t = 0; t < threads; ++t) topology.cores.back().cpus.push_back(core + t * cores);
    }
    return topology;
}

inline std::vector<int> package_cpus(const Topology& topology, int package) {
    std::vector<int> cpus;
    for (const Core& core : topology.cores) {
        if (core.package == package) cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
    }
    return cpus;
}

struct TestNode {
    // HFI i is in package i.
    TestNode(Topology topology, const std::vector<int>& contexts) {
        const int cores = static_cast<int>(topology.cores.size());
        const int packages = topology.cores.back().package + 1;
        inventory = {"n0", std::move(topology), cores};
        for (int unit = 0; unit < std::ssize(contexts); ++unit) {
            inventory.devices.push_back(
                {.name = fmt::format("hfi1_{}", unit),
                 .hfi = true,
                 .unit = unit,
                 .contexts = contexts[unit],
                 .free = contexts[unit],
                 .cpus = package_cpus(inventory.topology, unit % packages)});
        }
        job = {.id = 1, .uid = 1000, .cores = cores, .several_nodes = true};
    }

    Situation situation() const {
        return {inventory,
                policy,
                holdings,
                job,
                occupancy_of(inventory.devices, holdings, users),
                [this](uint32_t id) { return id == suspended_job; }};
    }
    StepRequest request(int ranks) const { return plain_request(ranks, job.cores, 2); }
    StepRequest exactly(int contexts) const {
        StepRequest sized = request(std::max(contexts, 1));
        sized.options.contexts = contexts;
        return sized;
    }

    // What follows is asked by this job, whose user is its own.
    void run_job(uint32_t id, int cores) { job = {id, 999 + id, cores, true}; }

    // Plans, and keeps the result as the ledger would. A busy request keeps a place in the queue if
    // it says when it asked.
    Plan book(StepRequest request) {
        request.step = next_step++;
        const bool queues = request.queued_ms != INT64_MAX;
        Plan plan = plan_step(situation(), request);
        if (plan.promise.asked || plan.promise.quota != Resources{}) holdings.put(plan.promise);
        StepEntry entry{.job = job.id,
                        .step = request.step,
                        .uid = job.uid,
                        .queued_ms = queues ? request.queued_ms : 0};
        if (plan.outcome) {
            entry.grant = plan.outcome->resources;
            entry.cpus = plan.outcome->cpus();
            holdings.put(entry);
        } else if (queues && plan.outcome.error().busy) {
            entry.waiting = true;
            entry.wants = plan.outcome.error().wants;
            holdings.put(entry);
        }
        return plan;
    }

    // As a batch step does. Returns what the job is promised.
    int promise(int contexts) {
        StepRequest batch = request(1);
        batch.options.quota = contexts;
        const JobEntry entry = allow(situation(), batch).entry;
        holdings.put(entry);
        return total_of(entry.quota.contexts);
    }

    void end_step(uint32_t step) {
        std::erase_if(holdings.steps, [&](const StepEntry& entry) { return entry.step == step; });
    }

    Grant grant(const StepRequest& request) { return book(request).outcome.value(); }
    Refusal refusal(const StepRequest& request) {
        const Plan plan = book(request);
        return plan.outcome ? Refusal{.reason = "it was granted"} : plan.outcome.error();
    }

    Inventory inventory;
    Policy policy;
    Holdings holdings;
    Job job;
    std::vector<HfiUser> users;
    std::optional<uint32_t> suspended_job;
    uint32_t next_step = 0;
};

inline Resources on_hfi(int contexts) {
    return Resources{} + Resources{{{"hfi1_0", contexts}}};
}

inline int contexts_of(const Grant& grant) {
    return total_of(grant.resources.contexts);
}

}  // namespace berth
