// What Slurm's own settings mean for Berth on this node. Pure functions.
#pragma once

#include "cli/doctor/fabric_checks.hpp"

namespace berth::cli {

// Suspension, by preemption or by gang scheduling, frees a job's cores but not its contexts.
Findings check_preempt(const LocalNode& fabric, const Site& site);

// A share follows cores, so the shares of jobs on the same cores add up to more than a device.
Findings check_oversubscribe(const LocalNode& fabric, const Site& site);

// A batch script may run a step on each core, and each srun and agent listens within SrunPortRange.
Findings check_ports(const LocalNode& fabric, const Site& site);

// When this node asks the controller, which a thousand nodes may do at once.
Findings check_controller(const Site& site);

}  // namespace berth::cli
