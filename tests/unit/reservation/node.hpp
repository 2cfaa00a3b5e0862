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

    Situation situation() const { return {inventory, policy, holdings, job}; }
    StepRequest request(int ranks) const { return plain_request(ranks, job.cores, 2); }

    // Plans, and keeps the result as the ledger would.
    Plan book(StepRequest request) {
        request.step = static_cast<uint32_t>(holdings.steps.size());
        Plan plan = plan_step(situation(), request);
        std::erase_if(holdings.jobs, [&](const JobEntry& entry) { return entry.job == job.id; });
        holdings.jobs.push_back(plan.quota);
        if (plan.outcome) {
            holdings.steps.push_back({.job = job.id,
                                      .step = request.step,
                                      .uid = job.uid,
                                      .grant = plan.outcome->resources,
                                      .cpus = plan.outcome->cpus()});
        }
        return plan;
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
};

inline int contexts_of(const Grant& grant) {
    return total_of(grant.resources.contexts);
}

}  // namespace berth
