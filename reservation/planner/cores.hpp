// Which CPUs each rank runs on, and how near those are to a device.
#pragma once

#include <vector>

#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"
#include "reservation/planner/request.hpp"

namespace berth {

struct CorePlan {
    std::vector<std::vector<int>> cpus;  // For each rank.
    std::vector<int> progress_cpus;
    int progress_cores = 0;
    bool oversubscribed = false;
};

// The CPUs of Slurm's `cores`. On a node that claims more cores than it has, they are dealt out in
// turn.
std::vector<int> cpus_of(const Topology& topology, const std::vector<int>& cores);

// Progress cores are taken next to `device_cpus`. Without `bind`, a rank that has no mask gets
// all of the step's CPUs.
CorePlan plan_cores(const Topology& topology, const StepRequest& request, const Holdings& holdings,
                    const std::vector<int>& device_cpus, bool bind);

inline constexpr int kBeyondAnyDistance = 1'000'000;

// Tells how far a rank is from a device: by the PCIe tree from its GPUs first, then by its CPUs.
// Less is nearer.
class Distance {
  public:
    Distance(const Topology& topology, const Device& device);
    // For a place that is known only by the CPUs next to it.
    Distance(const Topology& topology, const std::vector<int>& device_cpus,
             const Bridges& bridges = {});
    int to(const std::vector<int>& cpus, const std::vector<int>& gpus) const;

  private:
    int to_cpus(const std::vector<int>& cpus) const;
    int to_gpu(size_t gpu, const Bridges& bridges) const;

    const Topology& topology_;
    std::vector<int> hops_;  // By CPU: 0 next to the device, 1 in its package, 2 elsewhere.
    std::vector<int> gpus_;  // How far each GPU is.
};

}  // namespace berth
