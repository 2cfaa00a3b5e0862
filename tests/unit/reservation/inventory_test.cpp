#include "reservation/inventory.hpp"

#include <gmock/gmock.h>

#include "reservation/topology.hpp"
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
