// slurmstepd's part: it starts the step's keeper, and tells it when tasks and the step end.
#pragma once

#include "spank/slurm/handle.hpp"

namespace berth::spank {

Result<> start_keeper(const slurm::Handle& slurm);
void report_task_exit(const slurm::Handle& slurm);
void stop_keeper();

struct StepRole {
    bool holds_tasks =
        true;  // Until the keeper has answered them. Under `observe` they only greet it.
    bool may_vote = true;
    bool has_exit_notice = false;  // See exit_notice.hpp.
};
const StepRole& role();

// The socket that slurmstepd and its tasks write to the keeper on, or why there is none.
Result<Fd>& keeper_socket();

}  // namespace berth::spank
