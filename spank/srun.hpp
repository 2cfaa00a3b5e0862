// srun's part: it checks the options, invites the nodes to vote, and decides.
#pragma once

#include "spank/slurm/handle.hpp"

namespace berth::spank {

// Before srun changes its own environment.
void note_allocation();

// Once the options are read. The invitation must be in the environment by now, because only one
// component of a heterogeneous step sees what is set later.
Result<> prepare_launch();

Result<> begin_launch(const slurm::Handle& slurm);
void end_launch();

}  // namespace berth::spank
