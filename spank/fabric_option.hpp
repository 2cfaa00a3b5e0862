// What --berth-fabric does to the environment of a task, and of salloc's shell.
#pragma once

#include "common/result.hpp"
#include "reservation/environment/marks.hpp"

namespace berth::spank {

// Adds the provider's variables and the witness to `edits`, over what is there. It fails if this
// machine lacks the provider's file, and the variables are then set all the same: a rank that took
// another transport than its peers would hang them.
Result<> add_provider(Edits& edits, const Environment& user);

// For a job that Berth does not manage. `observes` tells the site's choice from the user's.
std::string unmanaged_fabric_line(bool observes);

// Whether these are the variables of a task, or of its child, whose step did not have the option.
bool is_task_without_provider(const Environment& environment);

// For the srun of an Open MPI daemon, whose mpirun is such a child.
inline constexpr const char* kLateFabricLine =
    "warning: SLURM_BERTH_FABRIC was set too late for the ranks on mpirun's own node, which will "
    "not reach the others. Give --berth-fabric to sbatch or salloc.";

}  // namespace berth::spank
