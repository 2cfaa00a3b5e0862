// What a node has: cores, GPUs and fabric devices.
#pragma once

#include <string>
#include <vector>

#include "common/codec.hpp"
#include "common/result.hpp"
#include "reservation/inventory/places.hpp"

namespace berth {

inline constexpr const char* kOmniPath = "Omni-Path";
inline constexpr const char* kInfiniBand = "InfiniBand";
inline constexpr const char* kEthernet = "Ethernet";

// What a port is plugged into. planner/fabric.hpp says which can reach each other.
struct Fabric {
    std::string driver;      // Such as "hfi1", "mlx5" or "rxe".
    std::string link_layer;  // "Omni-Path", "InfiniBand" or "Ethernet".
    std::string subnet;      // The GID prefix, or on Ethernet the IP network. Empty: not known.

    auto operator<=>(const Fabric&) const = default;  // NOLINT(modernize-use-nullptr)
    BERTH_FIELDS(driver, link_layer, subnet)
};

struct Port {
    int number = 1;
    bool active = true;
    Fabric fabric;
    int gbps = 0;  // 0: not known.
    std::string netdev;
    // Where the driver keeps contexts for each port.
    int contexts = 0;
    int free = 0;
};

struct Device {
    std::string name;
    bool hfi = false;
    int unit = 0;  // N of /dev/hfi1_N.
    bool active = true;
    int contexts = 0;       // Of its live ports, where the driver keeps them for each port.
    int free = 0;           // Contexts that the driver shows free.
    int qps = 0;            // What the device reports. 0: verbs cannot open it.
    std::vector<int> cpus;  // The CPUs next to it. Empty: all are equally near.
    // The node has a far better one, so this is probably not on the cluster's fabric.
    bool outclassed = false;
    std::vector<Port> ports;

    // libpsm2 looks for HFIs by name, so it misses one that udev has renamed.
    bool renamed() const {
        return hfi && name != "hfi1_" + std::to_string(unit) &&
               name != "hfi2_" + std::to_string(unit);
    }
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

// The same with only what changes as jobs run: the ports' states and the contexts.
Result<std::vector<Device>> read_device_states(const std::string& sysfs = "/sys");

// The subnet of an InfiniBand or Omni-Path port, from its first GID as sysfs writes it.
std::string gid_prefix(std::string_view gid);

// By the sums of their rates. RoCE beside InfiniBand is for management or storage, unless it has so
// much more that the InfiniBand is.
inline bool ethernet_wins(long long ethernet_gbps, long long other_gbps) {
    return other_gbps > 0 && ethernet_gbps > 2 * other_gbps;
}

// Those of the live `ports` that a job should use. Ranks on InfiniBand cannot reach ranks on
// Ethernet, and a management port should carry no job.
std::vector<const Port*> best_of(std::vector<const Port*> ports);

// Sets `outclassed` from the devices' ports.
void mark_outclassed(std::vector<Device>& devices);

}  // namespace berth
