// Whether the processes behind a grant or a claim still live.
#pragma once

#include <optional>
#include <string>

#include "reservation/ledger/holdings.hpp"

namespace berth {

// Nothing when `pid` has ended, even if nobody has reaped it yet.
std::optional<Process> find_process(pid_t pid);
bool is_alive(const Process& process);

// Whether a task of the step lives, or a descendant of one. A descendant is known by the tasks'
// process group or, if it has left that, by the BERTH_GRANT that it was started with. Only root
// and the step's user can see the second kind.
bool has_live_process(const StepEntry& step, const std::string& grant_path);

// How many descriptors the job's processes that have no grant hold on each HFI unit.
std::map<int, int> hfi_users_without_grant(uid_t uid, uint32_t job);

// The unit of the HFI that descriptor `fd` of `pid` is open on.
std::optional<int> hfi_unit_open_at(pid_t pid, int fd);

}  // namespace berth
