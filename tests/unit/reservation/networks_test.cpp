#include "reservation/environment/networks.hpp"

#include <fnmatch.h>
#include <gmock/gmock.h>

#include "common/file.hpp"
#include "spank/invitation.hpp"
#include "spank/library_files.hpp"
#include "tests/unit/reservation/ports.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth {

class NetworksTest : public testing::Test {
  protected:
    NetworkAdvice advice(const RankGrant* grant = nullptr, int index = 0) const {
        return advise_networks({.inventory = node,
                                .policy = policy,
                                .interfaces = interfaces,
                                .fabric = fabric,
                                .audience = audience,
                                .starts_ranks = starts_ranks,
                                .several_nodes = true,
                                .may_tell_open_mpi = true,
                                .srun_address = "10.0.0.200"},
                               grant, index);
    }
    Environment variables() const { return advice().variables; }

    Inventory node;
    Policy policy;
    std::vector<Interface> interfaces{{"eth0", "10.0.0.1", "10.0.0.0/24"}};
    std::optional<FabricChoice> fabric;
    bool starts_ranks = false;
    Audience audience = Audience::ranks;
    const Device management = card("mlx5_2", kEthernet, 25, "10.0.0.0/24", "eth0");
    const Interface docker{
        .name = "docker0", .address = "172.17.0.1", .network = "172.17.0.0/16", .host_only = true};
};

TEST_F(NetworksTest, WhereAllPortsAreEquallyGoodNothingIsSet) {
    for (const std::vector<Device>& devices :
         std::vector<std::vector<Device>>{{},
                                          {management},
                                          {unplugged(ib_card("mlx5_0")), ib_card("mlx5_1")},
                                          {ib_card("mlx5_0"), ib_card("mlx5_1", 200)}}) {
        node.devices = devices;
        EXPECT_EQ(variables(), Environment{});
    }
}

TEST_F(NetworksTest, LibrariesAreKeptOffAManagementPortAndKeepAllGoodOnes) {
    node.devices = {card("mlx5_0", kInfiniBand, 100, kDefaultPrefix, "ib0"),
                    card("mlx5_1", kInfiniBand, 100, kDefaultPrefix, "ib1"), management};
    interfaces.push_back({"ib0", "10.1.0.1", "10.1.0.0/24"});
    interfaces.push_back({"ib1", "10.2.0.1", "10.2.0.0/24"});
    EXPECT_EQ(variables(), (Environment{{"UCX_NET_DEVICES", "mlx5_0:1,mlx5_1:1,eth0,ib0,ib1"},
                                        {"FI_VERBS_IFACE", "ib"},
                                        {"PSM3_NIC", "@(mlx5_0|mlx5_1)"},
                                        {"NCCL_IB_HCA", "=mlx5_0:1,mlx5_1:1"}}));
    // As PSM3 matches it.
    const std::string pattern = variables().at("PSM3_NIC");
    EXPECT_EQ(::fnmatch(pattern.c_str(), "mlx5_1", FNM_EXTMATCH), 0);
    EXPECT_NE(::fnmatch(pattern.c_str(), "mlx5_10", FNM_EXTMATCH), 0);
}

TEST_F(NetworksTest, TheSitesDevicesAreTheGoodOnesOnNodesThatHaveThem) {
    node.devices = {ib_card("mlx5_0"), ib_card("mlx5_1")};
    policy.verbs_devices = {"mlx5_1"};
    EXPECT_EQ(variables().at("NCCL_IB_HCA"), "=mlx5_1:1");
    policy.verbs_devices = {"mlx4_0"};
    EXPECT_EQ(variables(), Environment{});
}

TEST_F(NetworksTest, ASlowPortStaysBesideAnHfiThatVerbsCannotOpen) {
    node.devices = {hfi_card(), management};
    EXPECT_EQ(variables().at("UCX_NET_DEVICES"), "hfi1_0:1,eth0");
    node.devices[0].qps = 0;
    EXPECT_EQ(variables(), Environment{});
}

TEST_F(NetworksTest, LibfabricKeepsTheOnlyPortThatItCanConnectOn) {
    node.devices = {ib_card("mlx5_0"), management};
    EXPECT_THAT(variables(),
                testing::Not(testing::Contains(testing::Key(testing::StartsWith("FI_")))));
}

TEST_F(NetworksTest, WhereLibfabricCanBeToldOnlyOneDeviceTheTasksAreSpread) {
    node.devices = {ib_card("mlx5_0"), ib_card("mlx5_1"), ib_card("mlx5_2", 10)};
    EXPECT_EQ(advice(nullptr, 3).variables.at("FI_VERBS_DEVICE_NAME"), "mlx5_1");
    const RankGrant grant{.verbs_device = "mlx5_0"};
    EXPECT_EQ(advice(&grant, 3).variables.at("FI_VERBS_DEVICE_NAME"), "mlx5_0");
    starts_ranks = true;
    EXPECT_FALSE(variables().contains("FI_VERBS_DEVICE_NAME"));
}

TEST_F(NetworksTest, OfTwoGoodFabricsOnlyLibrariesThatTakeOnePortAreHeldToOne) {
    node.devices = {ib_card("mlx5_0", 100, kOtherPrefix), ib_card("mlx5_1")};
    EXPECT_EQ(variables(),
              (Environment{{"FI_VERBS_DEVICE_NAME", "mlx5_1"}, {"PSM3_NIC", "mlx5_1"}}));
}

TEST_F(NetworksTest, RoceRailsWithNoAddressBeatAStoragePortOnInfinibandAndOneWithAnAddress) {
    node.devices = {ib_card("mlx5_0"), roce_card("mlx5_1", 400, ""),
                    roce_card("mlx5_2", 200, "10.0.0.0/24")};
    EXPECT_EQ(variables().at("NCCL_IB_HCA"), "=mlx5_1:1,mlx5_2:1");
    EXPECT_EQ(variables().at("PSM3_NIC"), "mlx5_2");
}

TEST_F(NetworksTest, RailsAreToldNearestFirst) {
    node.devices = {ib_card("mlx5_0"), ib_card("mlx5_1"), ib_card("mlx5_2"), ib_card("mlx5_3")};
    const RankGrant grant{.verbs_device = "mlx5_3", .verbs_rails = {"mlx5_3", "mlx5_2", "mlx5_0"}};
    EXPECT_EQ(advice(&grant).rails, (Environment{{"UCX_NET_DEVICES", "mlx5_3:1,mlx5_2:1,mlx5_0:1"},
                                                 {"UCX_MAX_RNDV_RAILS", "3"},
                                                 {"FI_VERBS_DEVICE_NAME", "mlx5_3"},
                                                 {"PSM3_NIC", "@(mlx5_3|mlx5_2|mlx5_0)"},
                                                 {"PSM3_MULTIRAIL", "1"},
                                                 {"NCCL_IB_HCA", "=mlx5_3:1,mlx5_2:1,mlx5_0:1"}}));
}

TEST_F(NetworksTest, WhatALauncherMayForwardNamesNoDevice) {
    node.devices = {ib_card("mlx5_0"), management};
    audience = Audience::launcher;
    const NetworkAdvice first = advice();
    EXPECT_EQ(first.variables, (Environment{{"UCX_CONFIG_DIR", first.folder},
                                            {"NCCL_CONF_FILE", first.folder + "/nccl.conf"}}));
    EXPECT_EQ(first.files, (Environment{{"ucx.conf", "UCX_NET_DEVICES=mlx5_0:1,eth0\n"},
                                        {"nccl.conf", "NCCL_IB_HCA==mlx5_0:1\n"}}));
    node.devices[0].name = "mlx5_1";
    EXPECT_NE(advice().folder, first.folder);
}

TEST_F(NetworksTest, TcpKeepsToTheFastestRealInterfaceAndThenToSlurms) {
    interfaces.insert(interfaces.begin(), {docker, {"eth1", "10.5.0.1", "10.5.0.0/24"}});
    EXPECT_EQ(variables().at("FI_TCP_IFACE"), "eth0");
    EXPECT_EQ(variables().at("OMPI_MCA_btl_tcp_if_exclude"), "127.0.0.1/8,sppp,docker0");
    interfaces[1].mbps = 25000;
    EXPECT_EQ(variables().at("FI_TCP_IFACE"), "eth1");

    fabric = FabricChoice{.nodes_differ = true};
    EXPECT_EQ(variables().at("FI_TCP_IFACE"), "eth0");
    fabric.reset();

    // The nodes are virtual machines on that bridge.
    interfaces[0].address = "10.0.0.1";
    EXPECT_EQ(variables(), Environment{});
}

TEST(Networks, ABridgeIsHostOnlyUnlessACardIsPartOfIt) {
    const ScratchFolder sysfs;
    for (const char* file : {"br0/bridge/stp_state", "br0/brif/bond0", "bond0/lower_eth0",
                             "br-1f/bridge/stp_state", "br-1f/brif/veth9", "veth9/mtu"}) {
        sysfs.write(std::string("class/net/") + file, "");
    }
    std::string marks;
    for (const Interface& interface : describe_interfaces(
             {{"br0"}, {"br-1f"}, {"eth1"}, {"usb0", "169.254.3.1"}}, sysfs.path())) {
        marks += interface.host_only ? 'y' : 'n';
    }
    EXPECT_EQ(marks, "nyny");
}

TEST(Networks, AdviceYieldsToTheSameChoiceInAVariableOrALibrarysFile) {
    const Environment advice{{"UCX_NET_DEVICES", "a"},
                             {"FI_VERBS_IFACE", "a"},
                             {"NCCL_IB_HCA", "a"},
                             {"OMPI_MCA_btl_tcp_if_exclude", "a"},
                             {"OMPI_MCA_pml", "ob1"}};
    EXPECT_FALSE(yielding_to({{"FI_VERBS_DEVICE_NAME", "b"}}, advice).contains("FI_VERBS_IFACE"));

    const ScratchFolder root;
    root.write("etc/nccl.conf", "# NCCL_IB_HCA=b\nNCCL_DEBUG=WARN\n");
    root.write("mpi/etc/openmpi-mca-params.conf", "pml = ^ucx\n btl_tcp_if_include = eth0\n");
    root.write("home/ucx.conf", "[section]\nUCX_NET_DEVICES=b");
    const Environment user{{"HOME", root.path() + "/home"},
                           {"PATH", "::/:" + root.path() + "/mpi/bin/"}};
    EXPECT_EQ(
        yielding_to(spank::settings_in_files(user, root.path() + "/etc"), advice, Source::files),
        (Environment{{"FI_VERBS_IFACE", "a"}, {"NCCL_IB_HCA", "a"}, {"OMPI_MCA_pml", "ob1"}}));
}

TEST(Networks, TheManualListsEveryVariable) {
    const std::string text = read_file(BERTH_SOURCE_DIR "/docs/libraries.md", 1 << 20).value();
    for (const std::string& name : network_variables())
        EXPECT_NE(text.find('`' + name + '`'), std::string::npos) << name;
}

TEST(Networks, AnMpirunMayNameInterfacesInItsWordsOrInAFile) {
    EXPECT_TRUE(spank::names_interfaces({"mpirun", "-x", "OMPI_MCA_btl_tcp_if_include=eth0", "a"}));
    EXPECT_TRUE(spank::names_interfaces({"mpirun", "--tune", "file", "a"}));
    EXPECT_FALSE(spank::names_interfaces({"mpirun", "-", "--mca", "btl", "self,tcp", "app"}));
}

}  // namespace berth
