#include <set>

#include "common/text.hpp"
#include "reservation/inventory/node_facts.hpp"
#include "reservation/planner/seating.hpp"
#include "reservation/planner/verbs_budget.hpp"
#include "tests/unit/dice.hpp"
#include "tests/unit/reservation/node.hpp"

namespace berth {
namespace {

using testing::Each;
using testing::HasSubstr;

// Two packages of 8 cores. Each has one host bridge, and under it a switch for each pair of a GPU
// and a NIC. GPU i sits with the NIC of the other switch's number, so no numbering finds the pairs.
TestNode gpu_node(int qps = 1000) {
    TestNode node(make_topology(2, 8), {});
    Topology& topology = node.inventory.topology;
    const auto under_switch = [](int number, int port) {
        return Bridges{number / 2, 10 + number, 20 + number, 30 + 2 * number + port};
    };
    for (int i = 0; i < 4; ++i) {
        const std::string name = fmt::format("mlx5_{}", i);
        topology.gpus.push_back(package_cpus(topology, i / 2));
        topology.gpu_bridges.push_back(under_switch(i ^ 1, 0));
        topology.device_bridges[name] = under_switch(i, 1);
        node.inventory.devices.push_back({.name = name, .qps = qps, .cpus = topology.gpus.back()});
    }
    return node;
}

StepRequest on_rails(const TestNode& node, int ranks, int rails) {
    StepRequest request = node.request(ranks);
    request.options.verbs_rails = rails;
    return request;
}

StepRequest with_gpus(StepRequest request, const std::vector<std::vector<int>>& gpus) {
    for (size_t r = 0; r < gpus.size(); ++r) request.ranks[r].gpus = gpus[r];
    return request;
}

// "01 23": the numbers of each rank's NICs, in order.
std::string rails_of(const Grant& grant) {
    std::vector<std::string> ranks;
    for (const RankGrant& rank : grant.ranks) {
        ranks.emplace_back();
        for (const std::string& rail : rank.verbs_rails) ranks.back() += rail.back();
        EXPECT_EQ(rank.verbs_device, rank.verbs_rails.at(0));
    }
    return join(ranks, " ");
}

TEST(Rails, ARankGetsTheNicUnderItsGpusSwitchAndThenThatOfItsHostBridge) {
    TestNode node = gpu_node();
    const std::vector<std::vector<int>> gpus{{3}, {2}, {1}, {0}};
    EXPECT_EQ(rails_of(node.grant(with_gpus(on_rails(node, 4, 1), gpus))), "2 3 0 1");
    EXPECT_EQ(rails_of(node.grant(with_gpus(on_rails(node, 4, 2), gpus))), "23 32 01 10");
}

TEST(Rails, AnInnerSwitchIsNearerThanAnOuterOne) {
    TestNode node = gpu_node();
    Topology& topology = node.inventory.topology;
    topology.gpu_bridges[0] = {0, 10, 20, 30, 40, 41};
    topology.device_bridges["mlx5_0"] = {0, 10, 20, 31};
    topology.device_bridges["mlx5_1"] = {0, 10, 20, 30, 40, 42};
    EXPECT_EQ(rails_of(node.grant(with_gpus(on_rails(node, 1, 2), {{0}}))), "10");
}

TEST(Rails, RanksThatSeeEveryGpuStayBesideTheirCores) {
    TestNode node = gpu_node();
    node.inventory.topology.device_bridges["mlx5_2"] = {1, 50};
    node.inventory.topology.device_bridges["mlx5_3"] = {1, 51};
    const std::vector<std::vector<int>> all(4, {0, 1, 2, 3});
    EXPECT_EQ(rails_of(node.grant(with_gpus(on_rails(node, 4, 1), all))), "0 1 2 3");
}

TEST(Rails, WithoutGpusTheNicsOfAPackageShareItsRanks) {
    TestNode node = gpu_node();
    EXPECT_EQ(rails_of(node.grant(on_rails(node, 8, 1))), "0 1 0 1 2 3 2 3");
    EXPECT_EQ(rails_of(node.grant(on_rails(node, 4, 2))), "01 10 23 32");
    EXPECT_EQ(rails_of(node.grant(on_rails(node, 4, 3))), "012 103 230 321");
}

TEST(Rails, RanksWithAChoiceLeaveANicToThoseWithNone) {
    TestNode node = gpu_node();
    const StepRequest request = with_gpus(on_rails(node, 2, 1), {{0, 1}, {1}});
    EXPECT_EQ(rails_of(node.grant(request)), "1 0");
}

TEST(Rails, TheNextJobTakesTheIdleOneOfTwoEqualNics) {
    TestNode node = gpu_node();
    node.run_job(1, 4);
    EXPECT_EQ(rails_of(node.grant(on_rails(node, 1, 1))), "0");
    node.run_job(2, 4);
    EXPECT_EQ(rails_of(node.grant(on_rails(node, 1, 1))), "1");
}

TEST(Rails, ADeadNicsRanksGoToTheNextNearest) {
    TestNode node = gpu_node();
    node.inventory.devices[1].active = false;
    EXPECT_EQ(rails_of(node.grant(with_gpus(on_rails(node, 4, 1), {{0}, {1}, {2}, {3}}))),
              "0 0 3 2");
}

TEST(Rails, QueuePairsAreCountedOnEachRail) {
    TestNode node = gpu_node();
    StepRequest request = on_rails(node, 4, 2);
    request.options.qps = 40;
    const Grant grant = node.grant(request);
    EXPECT_EQ(grant.resources.qps,
              (Amounts{{"mlx5_0", 10}, {"mlx5_1", 10}, {"mlx5_2", 10}, {"mlx5_3", 10}}));
    EXPECT_THAT(grant.ranks, Each(testing::Field(&RankGrant::qps, 5)));
}

TEST(Rails, ARanksBudgetIsThatOfItsTightestRail) {
    TestNode node = gpu_node();
    node.inventory.devices[1].qps = 6;
    const Grant grant = node.grant(on_rails(node, 4, 2));
    EXPECT_EQ(grant.ranks[0].qps, 3);
    EXPECT_EQ(grant.ranks[3].qps, grant.world + 16);
}

TEST(Rails, WhatCannotFitIsRefusedWithTheCause) {
    TestNode node = gpu_node(3);
    node.inventory.devices[1].active = false;
    const auto reason = [&](const StepRequest& request) {
        EXPECT_EQ(limit_on(node.situation(), request, When::ever), Limit::qps);
        return rail_shortage(node.situation(), allow(node.situation(), request), request, false)
            .value();
    };
    EXPECT_EQ(reason(on_rails(node, 2, 4)),
              "n0 needs 4 verbs devices for --verbs-rails, and has 3 (mlx5_0, mlx5_2, mlx5_3). "
              "mlx5_1 is down.");
    EXPECT_EQ(reason(on_rails(node, 5, 2)),
              "n0 needs 10 queue pairs for 5 ranks on 2 rails each, and has 3 on mlx5_0, 3 on "
              "mlx5_2, 3 on mlx5_3.");
    StepRequest none = on_rails(node, 2, 2);
    none.options.qps = 0;
    EXPECT_THAT(
        reason(none),
        HasSubstr("needs 4 queue pairs for 2 ranks on 2 rails each, and --verbs-qps is 0."));

    // One large device does not make two rails.
    node.inventory.devices[0].qps = 1000;
    EXPECT_THAT(reason(on_rails(node, 7, 2)), HasSubstr("has 1000 on mlx5_0, 3 on mlx5_2"));
    node.inventory.devices.clear();
    EXPECT_EQ(reason(on_rails(node, 1, 1)),
              "n0 needs 1 verbs device for --verbs-rails, and has none.");
}

TEST(Rails, AStepWaitsForARailThatAnotherHolds) {
    TestNode node = gpu_node(8);
    node.run_job(1, 8);
    StepRequest first = on_rails(node, 1, 1);
    first.options.qps = 8;
    node.grant(first);
    node.run_job(2, 8);
    EXPECT_TRUE(node.refusal(on_rails(node, 1, 4)).busy);
    node.end_step(0);
    EXPECT_EQ(rails_of(node.grant(on_rails(node, 1, 4))), "0123");
}

TEST(Rails, WhereThereIsRoomEveryRankGetsDifferentOnesAndNoDeviceTooMany) {
    int tried = 0;
    for (unsigned seed = 0; seed < 3000; ++seed) {
        SCOPED_TRACE(seed);
        Dice dice(seed);
        const int ranks = dice.between(1, 9);
        std::vector<int> most(dice.between(1, 5));
        const int rails = dice.between(1, static_cast<int>(most.size()));
        for (int& places : most) places = dice.between(0, ranks + 1);
        if (rails_in(most, ranks) < 1LL * ranks * rails) continue;
        ++tried;
        Distances distances(ranks, most);
        for (std::vector<int>& its : distances) {
            for (int& distance : its) distance = dice.between(0, 2);
        }
        const auto seated = seat_on_rails(distances, rails, most, std::vector<int>(most.size()));
        for (const std::vector<int>& its : seated) {
            ASSERT_EQ(std::ssize(its), rails);
            ASSERT_EQ(std::set(its.begin(), its.end()).size(), its.size());
            for (const int device : its) ASSERT_GE(--most[device], 0);
        }
    }
    EXPECT_GT(tried, 1000);
}

TEST(Rails, ARankThatSpillsOverDisplacesNoneThatIsAtHome) {
    const Distances distances{{0, 1, 2}, {0, 1, 2}, {1, 0, 2}};
    EXPECT_EQ(seat_on_rails(distances, 1, {1, 1, 1}, {0, 0, 0}),
              (std::vector<std::vector<int>>{{0}, {2}, {1}}));
}

TEST(Rails, TheyTravelInTheEnvironmentAndInTheGrantsFile) {
    TestNode node = gpu_node();
    const Grant grant = node.grant(on_rails(node, 2, 2));
    const Environment variables = to_environment(grant.ranks[1]);
    EXPECT_EQ(variables.at("BERTH_RANK_VERBS_RAILS"), "mlx5_2,mlx5_3");
    EXPECT_EQ(rank_grant_from(variables).value(), grant.ranks[1]);
    EXPECT_THAT(to_json(grant), HasSubstr(R"("verbs_rails":["mlx5_2","mlx5_3"])"));
}

TEST(Rails, TheStoredFactsKeepTheTreeAndThoseWithoutOneAreStale) {
    const NodeFacts facts{.topology = gpu_node().inventory.topology, .stamp = "boot"};
    const NodeFacts read = parse_node_facts(to_json(facts)).value();
    EXPECT_EQ(read.topology, facts.topology);
    EXPECT_EQ(read.stamp, "boot");

    const auto released = parse_node_facts(
        R"({"version":1,"qps":{},"schedulable_cores":1,"stamp":"boot","time":0,"topology":)"
        R"({"cores":[{"cpus":[0],"numa":0,"package":0}],"gpus":[[0]]}})");
    EXPECT_EQ(released.value().topology.gpus.size(), 1U);
    EXPECT_EQ(released.value().stamp, "");
}

}  // namespace
}  // namespace berth
