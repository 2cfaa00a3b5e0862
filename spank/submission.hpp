// What the plugin does as a job is submitted, by sbatch, salloc, or an srun outside any job.
#pragma once

#include "common/result.hpp"
#include "reservation/planner/options.hpp"

namespace berth::spank {

// Exits with a message if the job asks for a promise that no node could keep. Where that cannot be
// told, the job goes on, and its nodes decide.
void refuse_impossible_quota(const Options& options);

// In sbatch and salloc.
Result<> prepare_allocation();

}  // namespace berth::spank
