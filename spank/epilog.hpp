// The job's epilog on a node, which returns its promise.
#pragma once

#include "spank/slurm/handle.hpp"

namespace berth::spank {

Result<> end_job(const slurm::Handle& slurm, const std::vector<std::string>& words);

}  // namespace berth::spank
