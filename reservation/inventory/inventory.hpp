// What a node has: cores, GPUs and fabric devices.
#pragma once

#include <string>
#include <vector>

#include "common/result.hpp"

namespace berth {

struct Core {
    std::vector<int> cpus;  // OS processor numbers of its hardware threads.
    int package = 0;
    int numa = 0;

    bool operator==(const Core&) const = default;
};

struct Topology {
    std::vector<Core> cores;             // In hwloc's logical order, which is also Slurm's.
    std::vector<std::vector<int>> gpus;  // The CPUs next to each GPU, in PCI order.

    int threads_per_core() const {
        return cores.empty() ? 1 : static_cast<int>(cores[0].cpus.size());
    }
    bool operator==(const Topology&) const = default;
};

struct Device {
    std::string name;
    bool hfi = false;
    int unit = 0;  // N of /dev/hfi1_N.
    bool active = true;
    int contexts = 0;
    int free = 0;           // Contexts that the driver shows free.
    int qps = 0;            // What the device reports. 0: verbs cannot open it.
    std::vector<int> cpus;  // The CPUs next to it. Empty: all are equally near.
    // The node has a far better one, so this is probably not on the cluster's fabric.
    bool outclassed = false;

    // libpsm2 looks for HFIs by name, so it misses one that udev has renamed.
    bool renamed() const { return hfi && name != "hfi1_" + std::to_string(unit); }
};

struct Inventory {
    std::string node;
    Topology topology;
    // Cores that Slurm hands to jobs. They may be fewer than the topology's (CoreSpecCount) or
    // more (config_overrides).
    int schedulable_cores = 0;
    std::vector<Device> devices;

    const Device* find_hfi(int unit) const {
        for (const Device& device : devices) {
            if (device.hfi && device.unit == unit) return &device;
        }
        return nullptr;
    }
};

// The devices under `sysfs`/class/infiniband, by name, without their QP limits.
Result<std::vector<Device>> read_devices(const std::string& sysfs = "/sys");

}  // namespace berth
