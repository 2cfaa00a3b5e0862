#include "reservation/planner/fabric.hpp"

#include "tests/unit/reservation/node.hpp"
#include "tests/unit/reservation/ports.hpp"

namespace berth {

class FabricTest : public testing::Test {
  protected:
    using Names = std::set<std::string>;

    void step_on(std::vector<std::vector<Device>> devices) {
        nodes = std::move(devices);
        const auto offers = offers_from(nodes);
        choice = choose_fabric(offers);
        line = fabric_line(offers, choice);
    }

    // Four ranks, with one device beside each half of them.
    Grant grant_on(size_t index, Options options = {}) const {
        TestNode node(make_topology(2, 2), {});
        node.inventory.devices = nodes.at(index);
        for (size_t d = 0; d < nodes[index].size(); ++d)
            node.inventory.devices[d].cpus =
                package_cpus(node.inventory.topology, static_cast<int>(d % 2));
        mark_outclassed(node.inventory.devices);
        StepRequest request = node.request(4);
        request.options = std::move(options);
        if (choice.nodes_differ) request.fabric = choice;
        return node.grant(request);
    }

    static Names names_in(const Amounts& amounts) {
        Names names;
        for (const auto& [name, count] : amounts) names.insert(name);
        return names;
    }
    Names qps_on(size_t index) const { return names_in(grant_on(index).resources.qps); }
    Names contexts_on(size_t index) const { return names_in(grant_on(index).resources.contexts); }

    void expect_no_alarm() const {
        EXPECT_FALSE(choice.nodes_differ);
        EXPECT_EQ(line, "");
    }

    std::vector<std::vector<Device>> nodes;
    FabricChoice choice;
    std::string line;
};

TEST_F(FabricTest, NodesWithNoDevicesOrWithOtherDriversAndNamesDoNotDiffer) {
    step_on({{}, {unplugged(ib_card("mlx5_0"))}});
    expect_no_alarm();
    step_on({{ib_card("mlx4_0")}, {ib_card("mlx5_3"), ib_card("mlx5_4")}});
    expect_no_alarm();
    EXPECT_EQ(qps_on(1), (Names{"mlx5_3", "mlx5_4"}));
    step_on({{ib_card("mlx5_0"), roce_card("mlx5_1", 25, "10.0.0.0/24")}, {ib_card("mlx5_0")}});
    expect_no_alarm();
}

TEST_F(FabricTest, RoutedRoceIsOneFabricWhateverCommonNetworkIsBesideIt) {
    for (const int gbps : {25, 400}) {
        const Device storage = roce_card("mlx5_2", gbps, "10.9.0.0/16");
        step_on({{roce_card("mlx5_0", 400, "10.0.0.0/31"), roce_card("mlx5_1", 400, "10.1.0.0/31"),
                  storage},
                 {roce_card("mlx5_0", 400, "10.0.0.2/31"), roce_card("mlx5_1", 400, "10.1.0.2/31"),
                  storage}});
        expect_no_alarm();
        EXPECT_THAT(qps_on(0), testing::Contains("mlx5_1"));
    }
    step_on({{roce_card("mlx5_0", 100, "10.0.0.0/24")}, {roce_card("bnxt_0", 100, "10.0.1.0/24")}});
    expect_no_alarm();
}

TEST_F(FabricTest, ARoceRailThatOneNodeHasLostIsLeftOutOnAll) {
    const Device first = roce_card("mlx5_0", 100, "10.0.0.0/16");
    const Device second = roce_card("mlx5_1", 100, "10.1.0.0/16");
    step_on({{first, second}, {first, second}});
    EXPECT_EQ(qps_on(0), (Names{"mlx5_0", "mlx5_1"}));
    step_on({{first, second}, {unplugged(first), second}});
    EXPECT_EQ(qps_on(0), Names{"mlx5_1"});
}

TEST_F(FabricTest, OfTwoInfinibandFabricsAllRanksGetTheSameWhateverTheCardsOrder) {
    step_on({{ib_card("mlx5_0"), ib_card("mlx5_1", 100, kOtherPrefix)},
             {ib_card("mlx5_0", 100, kOtherPrefix), ib_card("mlx5_1")}});
    expect_no_alarm();
    EXPECT_EQ(qps_on(0), Names{"mlx5_0"});
    EXPECT_EQ(qps_on(1), Names{"mlx5_1"});
    EXPECT_EQ(grant_on(0, {.verbs_rails = 2}).resources.qps.size(), 2);

    step_on({nodes[0], {ib_card("mlx5_0", 100, kOtherPrefix)}});
    EXPECT_EQ(qps_on(0), Names{"mlx5_1"});
    EXPECT_EQ(line, "");
}

TEST_F(FabricTest, AnHfiBesideAStorageCardIsTheStepsFabric) {
    step_on({{hfi_card(), ib_card("mlx5_0", 200)}, {hfi_card(), ib_card("mlx5_0", 200)}});
    expect_no_alarm();
    EXPECT_EQ(qps_on(0), Names{"hfi1_0"});
    EXPECT_EQ(contexts_on(0), Names{"hfi1_0"});

    step_on({nodes[0], {ib_card("mlx5_0", 200)}});
    EXPECT_TRUE(choice.strands_hfis);
    EXPECT_EQ(qps_on(0), Names{"mlx5_0"});
    EXPECT_EQ(contexts_on(0), Names{});
}

TEST_F(FabricTest, HfisOnTwoSubnetsAreUsedTogetherOnlyAsRails) {
    const std::vector both{hfi_card(), hfi_card("hfi1_1", kOtherPrefix)};
    step_on({both, both});
    EXPECT_EQ(contexts_on(0), Names{"hfi1_0"});
    EXPECT_EQ(grant_on(0, {.rails = 2}).resources.contexts.size(), 2);
}

TEST_F(FabricTest, AManagementPortServesWhenItIsAllThatOneNodeHas) {
    const Device slow = roce_card("mlx5_1", 25, "10.0.0.0/24");
    const std::vector whole{ib_card("mlx5_0", 200), slow};
    step_on({whole, whole, {unplugged(whole[0]), slow}});
    EXPECT_EQ(qps_on(0), Names{"mlx5_1"});
    EXPECT_EQ(line,
              "the best fabric on all nodes is RoCE at 25 Gbit/s: n2 has RoCE at 25 Gbit/s, and "
              "n[0-1] have InfiniBand at 200 Gbit/s.");
}

TEST_F(FabricTest, ASlowLinkIsNamedAndChangesNoPlan) {
    step_on({{ib_card("mlx5_0", 100)}, {ib_card("mlx5_0", 25)}, {ib_card("mlx5_0", 100)}});
    EXPECT_FALSE(choice.nodes_differ);
    EXPECT_THAT(line, testing::HasSubstr("n1 has InfiniBand at 25 Gbit/s, and n[0,2] have"));
}

TEST_F(FabricTest, WithNoFabricInCommonOnlyWhatTheUserSizedIsHeld) {
    step_on({{hfi_card()}, {hfi_card()}, {}});
    EXPECT_TRUE(choice.falls_back_to_tcp());
    EXPECT_THAT(line, testing::HasSubstr("n2 has no live port, and n[0-1] have Omni-Path at 100"));
    EXPECT_EQ(grant_on(0).resources, Resources{});
    const Resources sized = grant_on(0, {.contexts = 4, .qps = 8}).resources;
    EXPECT_EQ(std::pair(total_of(sized.contexts), total_of(sized.qps)), std::pair(4, 8));

    step_on({{ib_card("mlx5_0")}, {ib_card("mlx5_0", 100, kOtherPrefix)}});
    EXPECT_TRUE(choice.falls_back_to_tcp());
    EXPECT_THAT(line, testing::HasSubstr("n1 has InfiniBand subnet fec0:0000:0000:0001 at 100"));
}

TEST(Fabric, ADeviceThatTheSiteLeavesOutIsNotOfferedAndUnknownPortsOfferNothing) {
    const Inventory node{.devices = {ib_card("mlx5_0"), roce_card("mlx5_1", 25, "10.0.0.0/24")}};
    const Offers offers = offers_of(node, {.verbs_devices = {"mlx5_1"}}).value();
    ASSERT_EQ(offers.size(), 1);
    EXPECT_EQ(offers[0].gbps, 25);
    EXPECT_FALSE(offers_of({.devices = {{.name = "mlx5_0"}}}, {}));
}

}  // namespace berth
