// What `berth doctor` makes of a node's devices and limits. Pure functions.
#pragma once

#include <cstdint>
#include <optional>

#include "cli/doctor/finding.hpp"
#include "cli/site/site.hpp"
#include "reservation/inventory/inventory.hpp"

namespace berth::cli {

struct Fabric {
    std::vector<Device> devices;
    int cores = 0;                          // Those that Slurm hands to jobs.
    std::vector<std::string> closed_files;  // /dev/hfi1_N that users cannot open.
    std::vector<std::string> unbound_hfis;  // PCI addresses of HFIs that have no driver.
    // Locked-memory limits in bytes. Nothing: there is no limit, or no slurmd.
    std::optional<uint64_t> own_limit;
    std::optional<uint64_t> slurmd_limit;
};

Findings check_devices(const Fabric& fabric);
Findings check_contexts(const Fabric& fabric, const Site& site);
Findings check_gres(const Fabric& fabric, const Site& site);
Findings check_locked_memory(const Fabric& fabric, const Site& site);

}  // namespace berth::cli
