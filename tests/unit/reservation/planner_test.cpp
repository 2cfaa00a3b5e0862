#include "tests/unit/reservation/node.hpp"

namespace berth {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Planner, AStepGetsAContextForEachRankUpToItsQuota) {
    for (const auto& [ranks, contexts, sharers] :
         {std::tuple(4, 4, 1), {6, 6, 1}, {7, 6, 2}, {24, 6, 4}}) {
        TestNode node(make_topology(2, 12), {6});
        const Grant grant = node.grant(node.request(ranks));
        EXPECT_EQ(contexts_of(grant), contexts);
        EXPECT_EQ(grant.sharers(), sharers);
    }
}

TEST(Planner, AStepWithPartOfTheCoresTakesMoreThanItsPartOnlyToFit) {
    TestNode node(make_topology(2, 8), {8});
    StepRequest quarter = plain_request(4, 4, 2);
    EXPECT_EQ(contexts_of(node.grant(quarter)), 2);
    quarter.ranks.resize(12);
    EXPECT_EQ(contexts_of(node.grant(quarter)), 3);
}

TEST(Planner, AGrantIsAtMostWhatTheDriverShowsFree) {
    TestNode node(make_topology(2, 8), {16});
    node.inventory.devices[0].free = 5;
    EXPECT_EQ(contexts_of(node.grant(node.request(16))), 5);
    node.inventory.devices[0].free = 3;
    EXPECT_TRUE(node.refusal(node.request(16)).busy);
}

TEST(Planner, WhatCanNeverFitIsToldApartFromWhatIsBusy) {
    TestNode node(make_topology(2, 16), {6});
    node.grant(node.request(6));
    EXPECT_TRUE(node.refusal(node.request(24)).busy);
    const Refusal never = node.refusal(node.request(25));
    EXPECT_FALSE(never.busy);
    EXPECT_EQ(never.max_ranks, 24);
    EXPECT_THAT(never.options, ElementsAre("--ntasks-per-node=24", HasSubstr("--hfi-contexts=0")));
}

TEST(Planner, AStepThatSharesAKeyTakesPrivateContextsOrNone) {
    TestNode node(make_topology(2, 8), {6});
    node.grant(node.request(4));
    StepRequest spawned = plain_request(3, 16, 1);
    spawned.options.job_key = std::string(32, 'a');
    EXPECT_THAT(node.refusal(spawned).reason, HasSubstr("needs 3 contexts"));
    spawned.ranks.resize(2);
    EXPECT_EQ(node.grant(spawned).sharers(), 1);
}

TEST(Planner, RanksGetTheNearestHfiAndSpillOverWhenItIsFull) {
    TestNode node(make_topology(2, 4), {3, 5});
    std::vector<int> units;
    for (const RankGrant& rank : node.grant(node.request(8)).ranks)
        units.push_back(rank.hfi_units[0]);
    EXPECT_THAT(units, ElementsAre(0, 0, 0, 1, 1, 1, 1, 1));
}

TEST(Planner, ARanksGpuCountsForMoreThanItsCores) {
    TestNode node(make_topology(2, 4), {4, 4});
    Topology& topology = node.inventory.topology;
    topology.gpus = {package_cpus(topology, 0), package_cpus(topology, 1)};
    StepRequest request = node.request(2);
    request.ranks[0].gpus = {1};
    request.ranks[1].gpus = {0};
    const Grant grant = node.grant(request);
    EXPECT_THAT(grant.ranks[0].hfi_units, ElementsAre(1));
    EXPECT_THAT(grant.ranks[1].hfi_units, ElementsAre(0));
}

TEST(Planner, AnHfiInUseHasRoomForAnMpiThatOverwritesTheHints) {
    TestNode node(make_topology(2, 16), {12, 12});
    StepRequest request = node.request(32);
    for (RankRequest& rank : request.ranks) rank.mask = {rank.rank == 0 ? 16 : 0};
    request.options.contexts = 14;
    for (const auto& [device, contexts] : node.grant(request).resources.contexts) {
        EXPECT_GE(contexts * kMaxSharers, 32) << device;
    }
}

TEST(Planner, AStepFitsIfItDoesWithTheUsersOwnSettings) {
    TestNode node(make_topology(2, 16), {6});
    StepRequest request = node.request(30);
    request.environment = {{"PSM2_RANKS_PER_CONTEXT", "8"}};
    EXPECT_EQ(contexts_of(node.grant(request)), 4);
    request.environment = {{"PSM2_DEVICES", "self,shm"}};
    EXPECT_EQ(contexts_of(node.grant(request)), 0);
}

TEST(Planner, ALowLockedMemoryLimitIsAWarningUnlessQueuePairsWereAskedFor) {
    TestNode node(make_topology(1, 4), {});
    node.inventory.devices.push_back({.name = "mlx5_0", .qps = 1000});
    StepRequest request = node.request(2);
    request.locked_memory = 64 << 10;
    EXPECT_THAT(node.grant(request).notes,
                ElementsAre(HasSubstr("limit is 64 KiB, and verbs needs")));
    request.options.qps = 8;
    EXPECT_EQ(node.refusal(request).limit, Limit::locked_memory);
}

TEST(Planner, AStepWhoseSettingsKeepMpiOffTheHfiHoldsNoneOfIt) {
    TestNode node(make_topology(2, 16), {2});
    node.grant(node.exactly(2));
    StepRequest request = node.request(32);
    request.environment = {{"OMPI_MCA_pml", "ob1"}};
    const Grant grant = node.grant(request);
    EXPECT_EQ(contexts_of(grant), 0);
    EXPECT_TRUE(grant.deferred);
    request.options.contexts = 4;
    EXPECT_EQ(node.refusal(request).limit, Limit::contexts);
}

TEST(Planner, AStepOnOneNodeIsNeverHeldUpByTheFabric) {
    TestNode node(make_topology(2, 16), {2});
    node.grant(node.exactly(2));
    const Grant later = node.grant(plain_request(4, 32, 1));
    EXPECT_EQ(std::pair(contexts_of(later), later.deferred), std::pair(0, true));
    EXPECT_THAT(node.grant(plain_request(32, 32, 1)).notes,
                ElementsAre(HasSubstr("so they use shared memory")));
}

TEST(Planner, ALaunchClaimsOnlyTheKindThatItOpens) {
    TestNode node(make_topology(1, 4), {8});
    node.inventory.devices.push_back({.name = "mlx5_0", .qps = 1000});
    StepRequest request = node.request(2);
    request.asking = Asking::contexts;
    EXPECT_EQ(node.grant(request).resources, on_hfi(2));
    request.asking = Asking::qps;
    EXPECT_EQ(node.grant(request).resources, (Resources{.qps = {{"mlx5_0", 40}}}));
}

TEST(Planner, RanksPassMaxShareNoFurtherThanTheyMustAndAreWarned) {
    TestNode node(make_topology(2, 16), {6});
    StepRequest request = node.request(30);
    request.may_crowd = true;
    const Grant grant = node.grant(request);
    EXPECT_EQ(std::pair(contexts_of(grant), grant.sharers()), std::pair(6, 5));
    EXPECT_THAT(grant.notes, testing::Contains(HasSubstr("above max_share=4")));
}

TEST(Planner, AnHfiWithNoActivePortIsNamedOnlyToAStepThatAsksForContexts) {
    TestNode node(make_topology(1, 4), {8});
    node.inventory.devices[0].active = false;
    EXPECT_FALSE(node.grant(node.request(4)).node_has_hfi);
    EXPECT_THAT(node.refusal(node.exactly(2)).reason, HasSubstr("hfi1_0 is down"));
}

}  // namespace berth
