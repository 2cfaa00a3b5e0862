// The planner on random nodes, each with a random history of jobs and steps.
#include <set>

#include "common/text.hpp"
#include "reservation/planner/cores.hpp"
#include "tests/unit/dice.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth {
namespace {

constexpr int kRandomNodes = 10000;

TestNode random_node(Dice& dice) {
    std::vector<int> contexts(dice.between(0, 3));
    for (int& count : contexts) count = dice.between(1, 10);
    TestNode node(make_topology(dice.between(1, 2), dice.between(1, 6), dice.between(1, 2)),
                  contexts);
    for (Device& device : node.inventory.devices) {
        device.active = !dice.one_in(10);
        device.free = dice.sometimes(0, device.contexts).value_or(device.contexts);
    }
    node.policy = {.keep_free = dice.sometimes(1, 2).value_or(0),
                   .max_share = dice.sometimes(1, 8).value_or(4),
                   .max_per_job = dice.sometimes(0, 8),
                   .max_per_user = dice.sometimes(0, 8),
                   .borrow = static_cast<Borrow>(dice.between(0, 2)),
                   .gres = dice.one_in(8) ? "hfi" : "",
                   .qps = dice.sometimes(1, 60)};
    return node;
}

StepRequest random_request(Dice& dice, const TestNode& node) {
    StepRequest request =
        plain_request(dice.between(1, 14), dice.between(1, node.job.cores), dice.between(1, 3));
    request.options = {.quota = dice.sometimes(0, 12),
                       .contexts = dice.sometimes(0, 12),
                       .endpoints = dice.sometimes(1, 3),
                       .rails = dice.sometimes(1, 3),
                       .qps = dice.sometimes(0, 40),
                       .progress_cores = dice.sometimes(0, 2)};
    if (dice.one_in(3)) request.asking = dice.one_in(4) ? Asking::qps : Asking::contexts;
    request.own_allocation = dice.one_in(3);
    if (dice.one_in(4)) {
        request.cpuset = {0};
        for (const int cpu : cpus_of(node.inventory.topology, request.cores)) {
            if (cpu > 0 && !dice.one_in(3)) request.cpuset.push_back(cpu);
        }
    }
    for (const char* name : {"HFI_UNIT", "PSM2_MAX_CONTEXTS_PER_JOB", "PSM2_RANKS_PER_CONTEXT",
                             "PSM2_SHAREDCONTEXTS", "PSM2_MULTIRAIL"}) {
        if (dice.one_in(12)) request.environment[name] = std::to_string(dice.between(0, 3));
    }
    return request;
}

void expect_nothing_granted_twice(const TestNode& node) {
    const auto held = node.holdings.held_by_job();
    for (const Device& device : node.inventory.devices) {
        int contexts = 0;
        int qps = 0;
        for (const auto& [job, its] : held) {
            contexts += amount_on(its.resources.contexts, device.name);
            qps += amount_on(its.resources.qps, device.name);
        }
        EXPECT_LE(contexts, usable_contexts(device, node.policy));
        EXPECT_LE(qps, usable_qps(device, node.policy));
    }
}

void expect_ranks_within_grant(const TestNode& node, const StepRequest& request,
                               const Grant& grant) {
    const std::vector<int> allowed =
        request.cpuset.empty() ? cpus_of(node.inventory.topology, request.cores) : request.cpuset;
    std::map<int, std::set<int>> contexts;
    Amounts qps;
    for (size_t r = 0; r < grant.ranks.size(); ++r) {
        const RankGrant& rank = grant.ranks[r];
        EXPECT_TRUE(!rank.cpus.empty() && std::includes(allowed.begin(), allowed.end(),
                                                        rank.cpus.begin(), rank.cpus.end()));
        EXPECT_EQ(std::find_first_of(rank.cpus.begin(), rank.cpus.end(), rank.progress_cpus.begin(),
                                     rank.progress_cpus.end()),
                  rank.cpus.end());
        EXPECT_LE(rank.sharers, rank.endpoints > 1 ? 1 : kMaxSharers);
        for (const int unit : rank.hfi_units) {
            const Seat& seat = grant.seats[r];
            for (int e = 0; e < rank.endpoints; ++e) {
                contexts[unit].insert((seat.index * rank.endpoints + e) % seat.contexts);
            }
        }
        if (!rank.verbs_device.empty()) qps[rank.verbs_device] += rank.qps;
        EXPECT_EQ(rank.qps > 0, !rank.verbs_device.empty());
    }
    for (const Device& device : node.inventory.devices) {
        const int granted = amount_on(grant.resources.contexts, device.name);
        EXPECT_LE(std::ssize(contexts[device.unit]), granted);
        EXPECT_LE(granted, device.free);
        EXPECT_LE(amount_on(qps, device.name), amount_on(grant.resources.qps, device.name));
    }
}

// Does as a user would who was told to try `advice`.
bool fits_with(const std::string& advice, TestNode node, StepRequest request, bool busy) {
    bool new_job = false;
    for (const std::string_view word : split(advice, " ")) {
        const auto parts = split(word, "=:");
        if (word == "--exclusive") {
            node.job.cores = node.inventory.schedulable_cores;
            new_job = true;
        } else if (parts[0] == "--gres") {
            node.job.gres = parse_number<int>(parts[2]).value();
            new_job = true;
        } else if (parts[0] == "--ntasks-per-node") {
            request.ranks.resize(parse_number<int>(parts[1]).value());
        } else if (word.starts_with("--")) {
            EXPECT_TRUE(set_option(request.options, parts[0].substr(2), parts[1]));
        }
    }
    if (busy) return plan_step(node.situation(), request).outcome.has_value();
    // What can never fit is advised for when the node is free.
    node.holdings.steps.clear();
    std::erase_if(node.holdings.jobs,
                  [&](const JobEntry& job) { return new_job || job.job != node.job.id; });
    for (Device& device : node.inventory.devices) device.free = device.contexts;
    return plan_step(node.situation(), request).outcome.has_value();
}

}  // namespace

TEST(PlannerProperties, HoldOnRandomNodesAndRequests) {
    int granted = 0;
    int advised = 0;
    for (int seed = 1; seed <= kRandomNodes && !HasFailure(); ++seed) {
        SCOPED_TRACE(fmt::format("seed {}", seed));
        Dice dice(seed * 7919);
        TestNode node = random_node(dice);
        // Jobs may overlap, as they do in a partition that oversubscribes.
        std::vector<Job> jobs;
        for (uint32_t id = 1; id <= 2; ++id) {
            jobs.push_back({id, static_cast<uid_t>(dice.between(1, 2)),
                            dice.between(1, node.inventory.schedulable_cores), dice.one_in(2),
                            dice.between(0, 12)});
        }
        for (int step = 0; step < 3; ++step) {
            node.job = jobs[dice.between(0, 1)];
            const StepRequest request = random_request(dice, node);
            const Plan plan = node.book(request);
            expect_nothing_granted_twice(node);
            if (plan.outcome) {
                ++granted;
                expect_ranks_within_grant(node, request, *plan.outcome);
                continue;
            }
            const Refusal& refusal = plan.outcome.error();
            for (const std::string& advice : refusal.options) {
                ++advised;
                EXPECT_TRUE(fits_with(advice, node, request, refusal.busy))
                    << refusal.reason << " " << advice;
            }
        }
    }
    EXPECT_GT(granted, kRandomNodes);
    EXPECT_GT(advised, kRandomNodes / 2);
}

}  // namespace berth
