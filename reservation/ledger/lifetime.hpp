// Whether an entry of the ledger still counts. Slurm's cgroups tell, where the site has them, and
// otherwise the pids that the entry names.
#pragma once

#include "reservation/ledger/holdings.hpp"

namespace berth {

enum class Life {
    running,
    suspended,
    ended,
    unknown,  // It counts, unless the controller says that its job is over.
};

Life life_of(const StepEntry& step);
Life life_of(const JobEntry& job);

// For an entry that this process stores. A `cgroup` that does not exist is left out.
Scope scope_in(const std::string& cgroup);

// Whether its pids are those of another namespace than the caller's.
bool is_foreign(const Scope& scope);

}  // namespace berth
