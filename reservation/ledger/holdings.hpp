// What the ledger holds, as values: jobs' promises, steps' grants, launches' claims, and waiters.
// A share is computed when it is needed, and is held nowhere.
#pragma once

#include <sys/types.h>

#include <array>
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

inline constexpr std::array kResourceKinds{&Resources::contexts, &Resources::qps,
                                           &Resources::verbs_objects};

// Device by device. A difference stops at 0, and neither result lists a device that has none.
Resources operator+(Resources sum, const Resources& more);
Resources operator-(Resources rest, const Resources& less);

// A pid with its start time, so that a reused pid is told apart.
struct Process {
    pid_t pid = 0;
    uint64_t started = 0;  // Clock ticks after boot.

    bool operator==(const Process&) const = default;
};

// What an entry lives as long as, and where its pids mean anything.
struct Scope {
    std::string cgroup;          // A folder of Slurm's. Empty at a site without cgroups.
    uint64_t cgroup_id = 0;      // Its inode, as a job that is requeued gets the same folder.
    uint64_t pid_namespace = 0;  // Its inode. 0: the reader's own.

    bool operator==(const Scope&) const = default;
};

// A context that the gate let a process open.
struct Opening {
    Process process;
    int fd = -1;
    int unit = 0;
    std::string group;  // Equal among the sharers of a context. Empty for a private one.

    bool operator==(const Opening&) const = default;
};

// Only a job with a promise has one, or a job behind the gate.
struct JobEntry {
    uint32_t job = 0;
    uid_t uid = 0;
    Resources quota;           // Its promise.
    std::optional<int> asked;  // The job's --hfi-quota.
    std::vector<Opening> openings;
    // The slurmstepd and the first task of each of its steps. They tell what it has open, and
    // whether it is suspended.
    std::vector<Process> processes;
    Scope scope;  // Its cgroup is the extern step's, which only PrologFlags=Contain gives.

    bool operator==(const JobEntry&) const = default;
};

// A declared step's grant, or a launch's claim, or the wait for either.
struct StepEntry {
    uint32_t job = 0;
    uint32_t step = 0;
    uid_t uid = 0;
    pid_t group = 0;  // The tasks' process group. For a claim, claim_group().
    std::vector<Process> tasks;
    int64_t since = 0;  // Unix time.
    int ranks = 0;
    bool waiting = false;  // One that waits holds nothing.
    Resources grant;
    std::vector<int> cpus;  // Those that its ranks are bound to, and its progress cores.

    int launch = 0;         // For a claim, its number within the step on this node, from 1.
    bool promised = false;  // The user sized the grant's contexts, so they never lapse.
    bool opened = false;    // A process is known to have opened its contexts.
    bool lapsed = false;    // Its contexts went back unopened.
    int64_t queued_ms = 0;  // When it first asked, in Unix time. It orders the waiters.
    Resources wants;        // The least that a waiter can start on, if this node was short.

    // The driver puts processes on one context if their user, key and group number agree.
    uint32_t key_hash = 0;
    std::map<std::string, std::vector<int>> sharing_groups;  // By device.

    Scope scope;

    bool is_claim() const { return launch > 0; }
    bool is_same(const StepEntry& other) const {
        return job == other.job && step == other.step && group == other.group;
    }
    bool operator==(const StepEntry&) const = default;
};

// Above every pid, so that the entries of a step and of its launches have different names.
inline pid_t claim_group(int launch) {
    return (1 << 22) + launch;
}

struct Holdings {
    std::vector<JobEntry> jobs;
    std::vector<StepEntry> steps;

    const JobEntry* find_job(uint32_t job) const;
    const StepEntry* find_step(const StepEntry& like) const;

    // Each replaces an earlier entry for the same job, or for the same step or launch.
    void put(const JobEntry& job);
    void put(const StepEntry& step);
    void erase(const StepEntry& step);

    Resources granted() const;
    Resources claimed() const;
    // The grants and the claims of one job.
    Resources taken_by(uint32_t job) const;
    // The contexts that users asked for, for jobs or for steps, whether they are open or not.
    Amounts promised() const;

    // What each job keeps from the others: its promise, or its grants and claims where those are
    // more.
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
