// A task's part, between fork and exec. It waits here, where signals reach it.
#pragma once

#include "spank/slurm/handle.hpp"

namespace berth::spank {

// Under `enforce`, puts the task behind the keeper's gate. It must still be root: a filter that
// anyone else installs needs no_new_privs, which would break setuid programs.
Result<> raise_gate();

// Waits for the verdict, then binds and exports. A refused task exits here.
void admit_task(const slurm::Handle& slurm);

}  // namespace berth::spank
