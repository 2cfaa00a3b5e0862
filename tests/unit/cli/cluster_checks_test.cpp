#include "cli/doctor/cluster_checks.hpp"

#include "tests/unit/cli/support.hpp"

namespace berth::cli {

class Cluster : public testing::Test {
  protected:
    static Device card(const std::string& name, int gbps = 100,
                       const char* link_layer = kInfiniBand) {
        return {.name = name, .unit = -1, .ports = {{1, true, {"mlx5", link_layer, "fe80"}, gbps}}};
    }

    void add(int count, const std::vector<Device>& devices, size_t cores = 16) {
        const auto kind =
            std::make_shared<Inventory>(Inventory{"", {std::vector(cores, Core{{0}})}, 1, devices});
        while (count-- > 0) {
            const std::string name = fmt::format("n{}", recorded.inventories.size());
            recorded.inventories[name] = kind;
        }
    }

    static std::vector<std::string> warnings_in(const Findings& findings) {
        std::vector<std::string> messages;
        for (const Finding& finding : findings) {
            if (finding.level == Level::ok) continue;
            EXPECT_FALSE(finding.fix.empty());
            messages.push_back(finding.message);
        }
        return messages;
    }
    std::vector<std::string> odd() const {
        return warnings_in(compare_nodes(recorded.inventories));
    }

    RecordedNodes recorded;
};

TEST_F(Cluster, ANodeWithFewerContextsIsNamedThoughItHasFewerCores) {
    add(11, {hfi_with(20)}, 20);
    add(1, {hfi_with(6)}, 6);
    EXPECT_THAT(odd(), ElementsAre("n11 has 6 contexts on an HFI (hfi1_0), where 11 other nodes "
                                   "have 20 contexts on an HFI"));
    EXPECT_THAT(compare_nodes(recorded.inventories)[0].fix.back(),
                HasSubstr("num_user_contexts=20"));
}

TEST_F(Cluster, OfTwoNodesTheWorseIsTheOddOne) {
    add(1, {hfi_with(20)});
    add(1, {hfi_with(6)});
    EXPECT_THAT(odd(), ElementsAre(testing::StartsWith("n1 has 6 contexts")));
}

TEST_F(Cluster, ALongListOfOddNodesIsCutShortAndCounted) {
    for (int rack = 0; rack < 100; ++rack) {
        add(9, {hfi_with(20)});
        add(1, {hfi_with(6)});
    }
    EXPECT_THAT(odd(),
                ElementsAre(AllOf(testing::StartsWith("n[9,19,"),
                                  HasSubstr("9... (100 nodes) have 6"), Not(HasSubstr("999")))));
}

TEST_F(Cluster, OneSlowLinkAmongSeveralIsNamed) {
    add(3, {card("mlx5_0"), card("mlx5_1")});
    add(1, {card("mlx5_0", 25), card("mlx5_1")});
    EXPECT_THAT(odd(), ElementsAre("n3 has an InfiniBand link at 25 Gbit/s (mlx5_0), where 3 other "
                                   "nodes have an InfiniBand link at 100 Gbit/s"));
}

TEST_F(Cluster, AnotherSubnetAndAnotherNameAreNamed) {
    Device elsewhere = card("mlx5_0");
    elsewhere.ports[0].fabric.subnet = "fec0";
    add(1, {elsewhere});
    add(1, {card("ibp59s0")});
    add(2, {card("mlx5_0")});
    EXPECT_THAT(
        odd(),
        ElementsAre(
            "n0 has InfiniBand on subnet fec0, where 3 other nodes have InfiniBand on subnet fe80",
            "n1 has InfiniBand under the name ibp59s0, where 3 other nodes have InfiniBand under "
            "the name mlx5_0"));
}

TEST_F(Cluster, ADeadPortAndAMissingCardAreEachNamedOnce) {
    Device dead = card("mlx5_1");
    dead.active = dead.ports[0].active = false;
    add(2, {card("mlx5_0"), card("mlx5_1")});
    add(1, {card("mlx5_0"), dead});
    add(1, {});
    EXPECT_THAT(
        odd(),
        ElementsAre(
            HasSubstr("n2 has 1 live InfiniBand port (mlx5_1 down), where 2 other nodes have 2"),
            HasSubstr("n3 has no live InfiniBand port, where")));
}

TEST_F(Cluster, ABetterNodeAManagementPortAndAMakeOfItsOwnAreNotOdd) {
    add(6, {card("mlx5_0"), card("mlx5_1", 25, kEthernet)});
    add(1, {card("mlx5_0", 200), card("mlx5_1", 10, kEthernet)});
    add(kNodesOfOwnMake, {card("mlx4_0", 56)}, 8);
    EXPECT_THAT(odd(), ElementsAre());
    add(1, {card("mlx4_0", 14)}, 8);
    EXPECT_THAT(odd(),
                ElementsAre(AllOf(HasSubstr("n11 has"), HasSubstr("where 4 other nodes have"))));
}

TEST_F(Cluster, RoceRailsAreComparedBesideASlowerInfiniBandPort) {
    const Device storage = card("mlx5_2");
    add(3, {card("mlx5_0", 400, kEthernet), card("mlx5_1", 400, kEthernet), storage});
    add(1, {storage});
    EXPECT_THAT(odd(),
                ElementsAre(HasSubstr("n3 has no live Ethernet port, where 3 other nodes have 2")));
}

TEST_F(Cluster, WhereContextsAreForEachPortADeadPortIsNotTakenForFewer) {
    const auto hfi = [](int each, bool second_is_live) {
        Device device = hfi_with(second_is_live ? 2 * each : each);
        for (const bool live : {true, second_is_live}) {
            device.ports.push_back({.number = static_cast<int>(device.ports.size()) + 1,
                                    .active = live,
                                    .fabric = {"hfi2", kOmniPath},
                                    .contexts = each});
        }
        return std::vector{device};
    };
    add(3, hfi(64, true));
    add(1, hfi(64, false));
    add(1, hfi(16, true));
    EXPECT_THAT(odd(), ElementsAre(HasSubstr("n4 has 16 contexts on an HFI's port"),
                                   HasSubstr("n3 has 1 live Omni-Path port (hfi1_0:2 down)")));
}

TEST_F(Cluster, AnIpNetworkIsOddOnlyWhereMostNodesHaveOne) {
    const auto on = [](const char* network) {
        Device device = card("mlx5_0", 100, kEthernet);
        device.ports[0].fabric.subnet = network;
        return std::vector{device};
    };
    add(4, on("10.1.0.0/24"));
    add(1, on("10.2.0.0/24"));
    EXPECT_THAT(odd(), ElementsAre(HasSubstr("n4 has Ethernet on subnet 10.2.0.0/24")));
    add(2, on("10.2.0.0/24"));
    EXPECT_THAT(odd(), ElementsAre());
}

TEST_F(Cluster, RecordsWithoutPortsAreComparedAsFarAsTheyGo) {
    add(3, {card("mlx5_0")});
    add(1, {{.name = "mlx5_0"}});
    EXPECT_THAT(odd(), ElementsAre());
    add(1, {{.name = "mlx5_0", .active = false}});
    EXPECT_THAT(odd(), ElementsAre(HasSubstr("n4 has no live verbs port (mlx5_0 down)")));
}

TEST_F(Cluster, AnAddressOnSeveralNodesIsNamedWithItsInterface) {
    for (const char* node : {"n0", "n1", "n2"}) {
        recorded.addresses[node] = {fmt::format("10.0.0.{}", node[1]), "172.17.0.1"};
        recorded.interfaces[node] = {
            {.name = "docker0", .address = "172.17.0.1", .host_only = true}};
    }
    recorded.addresses["n2"][0] = "10.0.0.1";
    EXPECT_THAT(warnings_in(check_addresses(recorded)),
                ElementsAre(HasSubstr("an interface has the same address, 10.0.0.1, on n[1-2],"),
                            HasSubstr("docker0 has the same address, 172.17.0.1, on every node,")));
}

}  // namespace berth::cli
