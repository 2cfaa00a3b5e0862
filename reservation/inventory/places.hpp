// Where a node's cores, GPUs and devices are.
#pragma once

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

struct Topology {
    std::vector<Core> cores;             // In hwloc's logical order, which is also Slurm's.
    std::vector<std::vector<int>> gpus;  // The CPUs next to each GPU, in order of PCI address.
    std::vector<Bridges> gpu_bridges;    // In the same order. An older record has none.
    std::map<std::string, Bridges> device_bridges;  // By the verbs device's name.

    int threads_per_core() const {
        return cores.empty() ? 1 : static_cast<int>(cores[0].cpus.size());
    }
    bool operator==(const Topology&) const = default;
};

}  // namespace berth
