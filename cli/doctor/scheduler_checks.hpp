// Whether Slurm puts several jobs on this node's cores at once, and the contexts suffice for that.
// Pure functions.
#pragma once

#include "cli/doctor/fabric_checks.hpp"

namespace berth::cli {

// Suspension, by preemption or by gang scheduling, frees a job's cores but not its contexts.
Findings check_preempt(const Fabric& fabric, const Site& site);

// A share follows cores, so the shares of jobs on the same cores add up to more than a device.
Findings check_oversubscribe(const Fabric& fabric, const Site& site);

}  // namespace berth::cli
