// What /proc says of the processes behind a grant or a claim.
#pragma once

#include <set>

#include "reservation/ledger/holdings.hpp"
#include "reservation/planner/occupancy.hpp"

namespace berth {

// Nothing when `pid` has ended, even if nobody has reaped it yet.
std::optional<Process> find_process(pid_t pid);
bool is_alive(const Process& process);

// Whether one of the entry's tasks lives, or a process in a group that one of them started.
bool has_live_process(const StepEntry& step);

// Without cgroups, Slurm suspends a job by stopping its processes.
bool is_stopped(const Process& process);

struct Ancestor {
    pid_t pid = 0;
    pid_t group = 0;
    std::string command;  // The kernel's name for it, of at most 15 bytes.
};

// A process and then its ancestors, as far as kMaxAncestors.
inline constexpr size_t kMaxAncestors = 64;
std::vector<Ancestor> ancestry_of(pid_t pid);

// One for each descriptor that a process of these users has on an HFI. It looks at no more than
// kMaxHfiLooks processes and descriptors, and what it misses counts as open outside Berth.
inline constexpr int kMaxHfiLooks = 100'000;
inline constexpr size_t kMaxHfiUsers = 2048;
std::vector<HfiUser> find_hfi_users(const std::set<uid_t>& users);

// The unit of the HFI that descriptor `fd` of `pid` is open on.
std::optional<int> hfi_unit_open_at(pid_t pid, int fd);

}  // namespace berth
