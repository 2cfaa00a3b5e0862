// A machine as hwloc sees it. Target berth_topology, so that only its users load hwloc.
#pragma once

#include <string>
#include <vector>

#include "reservation/inventory/inventory.hpp"

namespace berth {

struct Machine {
    Topology topology;
    // OpenFabrics devices with their places and ports. hwloc knows no counts, limits or speeds.
    std::vector<Device> devices;
    std::string xml;
};

// The whole of this machine, whatever cpuset the caller is in.
Result<Machine> discover_machine();

// The largest machines export about 2 MiB. It starts a process, so the caller must have one thread.
inline constexpr size_t kMaxTopologyBytes = 64 << 20;
Result<Machine> load_machine(const std::string& xml_path);

}  // namespace berth
