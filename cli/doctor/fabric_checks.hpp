// What `berth doctor` makes of a node's devices and limits. Pure functions.
#pragma once

#include <cstdint>
#include <optional>

#include "cli/doctor/finding.hpp"
#include "cli/site/site.hpp"
#include "reservation/inventory/inventory.hpp"

namespace berth::cli {

struct LocalNode {
    std::vector<Device> devices;
    int cores = 0;                          // Those that Slurm hands to jobs.
    std::vector<std::string> closed_files;  // /dev/hfi1_N that users cannot open.
    std::vector<std::string> unbound_hfis;  // PCI addresses of HFIs that have no driver.
    // Locked-memory limits in bytes. Nothing: there is no limit, or no slurmd.
    std::optional<uint64_t> own_limit;
    std::optional<uint64_t> slurmd_limit;
};

// The chip has 160 contexts. The driver keeps some for the kernel, more on nodes with many NUMA
// domains, and clips what is asked for to the rest.
inline constexpr int kNearlyAllContexts = 140;

struct HfiCounts {
    int hfis = 0;
    int contexts = 0;
    int usable = 0;  // If every port were up.
};
HfiCounts count_hfis(const LocalNode& fabric, const Policy& policy);

// How to give jobs `wanted` contexts in all.
std::vector<std::string> more_contexts_fix(int wanted, int hfis, const Policy& policy);

Findings check_devices(const LocalNode& fabric);
Findings check_contexts(const LocalNode& fabric, const Site& site);
Findings check_gres(const LocalNode& fabric, const Site& site);
Findings check_locked_memory(const LocalNode& fabric, const Site& site);

}  // namespace berth::cli
