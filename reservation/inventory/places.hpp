// Where a node's cores, GPUs and devices are.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

namespace berth {

struct Core {
    std::vector<int> cpus;  // OS processor numbers of its hardware threads.
    int package = 0;
    int numa = 0;

    bool operator==(const Core&) const = default;
};

// The PCI bridges above a device: its host bridge, a root port, and then the ports of any switches.
// Each has a number of its own within the node. Empty: not known.
using Bridges = std::vector<int>;

// How many bridges are above both. From kOneSwitch on, their traffic can bypass the processor.
inline int shared_bridges(const Bridges& a, const Bridges& b) {
    return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first -
                            a.begin());
}
inline constexpr int kOneSwitch = 2;

struct Topology {
    std::vector<Core> cores;             // In hwloc's logical order, which is also Slurm's.
    std::vector<std::vector<int>> gpus;  // The CPUs next to each GPU, in order of PCI address.
    std::vector<Bridges> gpu_bridges;    // In the same order. An older record has none.
    std::map<std::string, Bridges> device_bridges;  // By the verbs device's name.

    Bridges above_gpu(size_t gpu) const {
        return gpu < gpu_bridges.size() ? gpu_bridges[gpu] : Bridges{};
    }
    Bridges above_device(const std::string& name) const {
        const auto found = device_bridges.find(name);
        return found != device_bridges.end() ? found->second : Bridges{};
    }
    int threads_per_core() const {
        return cores.empty() ? 1 : static_cast<int>(cores[0].cpus.size());
    }
    bool operator==(const Topology&) const = default;
};

}  // namespace berth
