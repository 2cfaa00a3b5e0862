// What the ledger holds, as values: a quota for each job, and a grant or a wait for each step.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace berth {

// A count for each device, by name.
using Amounts = std::map<std::string, int>;

inline int amount_on(const Amounts& amounts, const std::string& device) {
    const auto found = amounts.find(device);
    return found == amounts.end() ? 0 : found->second;
}

inline int total_of(const Amounts& amounts) {
    long long total = 0;
    for (const auto& [device, count] : amounts) total += count;
    return static_cast<int>(std::min<long long>(total, INT32_MAX));
}

struct Resources {
    Amounts contexts;
    Amounts qps;
    Amounts verbs_objects;

    bool operator==(const Resources&) const = default;
};

// A pid with its start time, so that a reused pid is told apart.
struct Process {
    pid_t pid = 0;
    uint64_t started = 0;  // Clock ticks after boot.

    bool operator==(const Process&) const = default;
};

// A context that the gate let a process open.
struct Claim {
    Process process;
    int fd = -1;
    int unit = 0;
    std::string group;  // Equal among the sharers of a context. Empty for a private one.

    bool operator==(const Claim&) const = default;
};

struct JobEntry {
    uint32_t job = 0;
    uid_t uid = 0;
    Resources quota;
    std::optional<int> asked;  // The job's --hfi-quota.
    std::vector<Claim> claims;

    bool operator==(const JobEntry&) const = default;
};

struct StepEntry {
    uint32_t job = 0;
    uint32_t step = 0;
    uid_t uid = 0;
    pid_t group = 0;  // The tasks' process group.
    std::vector<Process> tasks;
    int64_t since = 0;  // Unix time.
    int ranks = 0;
    bool waiting = false;  // A step that waits holds nothing.
    Resources grant;
    std::vector<int> cpus;  // Those that its ranks are bound to, and its progress cores.

    bool operator==(const StepEntry&) const = default;
};

struct Holdings {
    std::vector<JobEntry> jobs;
    std::vector<StepEntry> steps;

    const JobEntry* find_job(uint32_t job) const;

    // The sum of the grants of `job`, or of all jobs.
    Resources granted(std::optional<uint32_t> job = std::nullopt) const;

    // What each job keeps from the others: its quota, or its grants where those are more. They
    // are more while a step borrows, and when a step's processes outlive the job.
    struct Held {
        uid_t uid = 0;
        Resources resources;
    };
    std::map<uint32_t, Held> held_by_job() const;
};

// "812.3" or "812.batch".
inline constexpr uint32_t kBatchStep = 0xfffffffb;
inline constexpr uint32_t kInteractiveStep = 0xfffffffa;
std::string step_name(uint32_t job, uint32_t step);

}  // namespace berth
