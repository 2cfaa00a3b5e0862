// The node's hwloc topology, and a rank's place in it in PMIx's terms.
#pragma once

#include <hwloc.h>

#include "pmi_server/pmix/values.hpp"

namespace berth::pmi {

class NodeTopology {
  public:
    // From the XML at `path`. If that is empty or unreadable, the node is examined.
    static Result<NodeTopology> load(const std::string& path);

    hwloc_topology_t get() const { return topology_.get(); }

    // Only while the PMIx server runs.
    std::string locality(const std::vector<int>& cpus) const;

    struct Device {
        std::string uuid;
        uint16_t nearest = UINT16_MAX;  // Levels of the topology. The maximum is "unknown".
        uint16_t farthest = UINT16_MAX;
    };
    Device device(const std::string& name, const std::vector<int>& cpus) const;

  private:
    explicit NodeTopology(hwloc_topology_t topology)
        : topology_(topology, hwloc_topology_destroy) {}
    std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)> topology_;
};

}  // namespace berth::pmi
