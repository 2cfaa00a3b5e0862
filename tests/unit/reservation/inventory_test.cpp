#include "reservation/inventory/inventory.hpp"

#include <gmock/gmock.h>

#include "reservation/inventory/topology.hpp"
#include "reservation/planner/quota.hpp"
#include "tests/unit/scratch_folder.hpp"

namespace berth {
namespace {

void add_device(const ScratchFolder& sysfs, const std::string& name, const char* driver,
                const char* state) {
    const std::string device = "class/infiniband/" + name;
    sysfs.write(device + "/ports/1/state", state);
    sysfs.write(device + "/device/local_cpulist", "0-1,4\n");
    std::filesystem::create_symlink(std::string("../drivers/") + driver,
                                    sysfs.path() + "/" + device + "/device/driver");
    if (driver != std::string("hfi1")) return;
    sysfs.write(device + "/nctxts", "20\n");
    sysfs.write(device + "/nfreectxts", "14\n");
}

}  // namespace

TEST(Inventory, AnHfiIsKnownByItsDriverWhateverItsName) {
    const ScratchFolder sysfs;
    add_device(sysfs, "hfi1_0", "hfi1", "1: DOWN\n");
    add_device(sysfs, "mlx5_0", "mlx5_core", "4: ACTIVE\n");
    add_device(sysfs, "opap129s", "hfi1", "4: ACTIVE\n");
    const auto devices = read_devices(sysfs.path()).value();
    ASSERT_EQ(devices.size(), 3);
    EXPECT_TRUE(devices[0].hfi && !devices[0].active && !devices[0].renamed());
    EXPECT_TRUE(!devices[1].hfi && devices[1].active);
    EXPECT_TRUE(devices[2].renamed());
    EXPECT_EQ(std::tuple(devices[2].unit, devices[2].contexts, devices[2].free),
              std::tuple(1, 20, 14));
    EXPECT_THAT(devices[2].cpus, testing::ElementsAre(0, 1, 4));
}

TEST(Inventory, QueuePairsAreOnlyOnTheBestKindOfPortUnlessThePolicyNamesOthers) {
    const auto usable = [](const std::vector<std::pair<const char*, const char*>>& ports,
                           const std::string& key) {
        const ScratchFolder sysfs;
        for (size_t i = 0; i < ports.size(); ++i) {
            const std::string name = "mlx5_" + std::to_string(i);
            add_device(sysfs, name, "mlx5_core", "4: ACTIVE\n");
            sysfs.write("class/infiniband/" + name + "/ports/1/link_layer", ports[i].first);
            sysfs.write("class/infiniband/" + name + "/ports/1/rate", ports[i].second);
        }
        const Policy policy = SitePolicy({"qps=1", key}).in("");
        const auto devices = read_devices(sysfs.path()).value();
        std::string marks;
        for (const Device& device : devices) marks += std::to_string(usable_qps(device, policy));
        return marks;
    };
    const std::pair fast{"Ethernet\n", "200 Gb/sec (4X HDR)\n"};
    const std::pair slow{"Ethernet\n", "2.5 Gb/sec (1X SDR)\n"};
    const std::pair infiniband{"InfiniBand\n", "100 Gb/sec (4X EDR)\n"};
    EXPECT_EQ(usable({fast, infiniband, infiniband}, ""), "011");
    EXPECT_EQ(usable({slow, fast}, "verbs_devices=best"), "01");
    EXPECT_EQ(usable({fast, infiniband, slow}, "verbs_devices=mlx5_0,mlx5_2"), "101");
}

TEST(Inventory, APortHasItsStateFabricSpeedAndInterface) {
    const ScratchFolder sysfs;
    add_device(sysfs, "hfi1_0", "hfi1", "4: ACTIVE\n");
    add_device(sysfs, "mlx4_0", "mlx4_core", "2: INIT\n");
    for (const char* port : {"hfi1_0/ports/1", "mlx4_0/ports/1", "mlx4_0/ports/2"}) {
        const std::string folder = std::string("class/infiniband/") + port;
        sysfs.write(folder + "/link_layer", "InfiniBand\n");
        sysfs.write(folder + "/rate", "56 Gb/sec (4X FDR)\n");
        sysfs.write(folder + "/gids/0", "fec0:0000:0000:0002:0002:c903:0001:0002\n");
    }
    sysfs.write("class/infiniband/mlx4_0/ports/2/state", "4: ACTIVE\n");
    for (const auto& [name, port] : {std::pair{"ib0", "0"}, {"ib1", "1"}, {"ib1.8001", "1"}})
        sysfs.write(fmt::format("class/infiniband/mlx4_0/device/net/{}/dev_port", name), port);

    const auto devices = read_devices(sysfs.path()).value();
    EXPECT_EQ(devices.at(0).ports.at(0).fabric, (Fabric{"hfi1", kOmniPath, "fec0:0000:0000:0002"}));
    const std::vector<Port>& ports = devices.at(1).ports;
    ASSERT_EQ(ports.size(), 2);
    EXPECT_TRUE(devices[1].active && !ports[0].active && ports[1].active);
    EXPECT_EQ(ports[1].fabric, (Fabric{"mlx4", kInfiniBand, "fec0:0000:0000:0002"}));
    EXPECT_EQ(std::tuple(ports[1].number, ports[1].gbps, ports[1].netdev),
              std::tuple(2, 56, "ib1"));
}

// The files are those of sysfs.c in the hfi2 driver, where the device's counts are sums over all
// ports.
TEST(Inventory, ACn5000HasTheContextsOfItsLivePorts) {
    for (const std::string driver : {"hfi1", "hfi2"}) {
        const ScratchFolder sysfs;
        const std::string name = driver + "_1";
        const std::string folder = "class/infiniband/" + name;
        add_device(sysfs, name, driver.c_str(), "1: DOWN\n");
        sysfs.write(folder + "/nctxts", "208\n");
        sysfs.write(folder + "/nfreectxts", "200\n");
        sysfs.write(folder + "/ports/1/num_ctxts", "80\n");
        sysfs.write(folder + "/ports/1/num_freectxts", "80\n");
        sysfs.write(folder + "/ports/2/num_ctxts", "128\n");
        sysfs.write(folder + "/ports/2/num_freectxts", "120\n");
        sysfs.write(folder + "/ports/2/state", "4: ACTIVE\n");
        const Device device = read_devices(sysfs.path()).value().at(0);
        EXPECT_TRUE(device.hfi && device.active && !device.renamed());
        EXPECT_EQ(std::tuple(device.unit, device.contexts, device.free), std::tuple(1, 128, 120));
        EXPECT_EQ(device.ports.at(0).contexts, 80);

        sysfs.write(folder + "/ports/1/state", "4: ACTIVE\n");
        const Device both = read_device_states(sysfs.path()).value().at(0);
        EXPECT_EQ(std::tuple(both.contexts, both.free), std::tuple(208, 200));
    }
}

TEST(Inventory, ANodeWithNoRdmaHasNoDevices) {
    EXPECT_THAT(read_devices(ScratchFolder().path()).value(), testing::IsEmpty());
}

TEST(Inventory, ATopologyReadsBackFromItsXml) {
    ::setenv("HWLOC_SYNTHETIC", "pack:2 numa:2 core:3 pu:2", 1);
    const Machine machine = discover_machine().value();
    ::unsetenv("HWLOC_SYNTHETIC");
    ASSERT_EQ(machine.topology.cores.size(), 12);
    EXPECT_EQ(machine.topology.cores[9], (Core{{18, 19}, 1, 3}));
    const ScratchFolder folder;
    EXPECT_EQ(load_machine(folder.write("a.xml", machine.xml)).value().topology, machine.topology);
    EXPECT_FALSE(load_machine(folder.write("b.xml", "<html/>")));
}

}  // namespace berth
