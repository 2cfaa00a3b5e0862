// Where a node's cores, GPUs and devices are.
#pragma once

#include <string>
#include <vector>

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

}  // namespace berth
