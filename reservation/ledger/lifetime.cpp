#include "reservation/ledger/lifetime.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "common/file.hpp"
#include "reservation/ledger/processes.hpp"

namespace berth {
namespace {

// 0 if there is no such file, and errno says why.
uint64_t inode_of(const std::string& path) {
    struct stat status {};
    return ::stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

uint64_t own_pid_namespace() {
    static const uint64_t inode = inode_of("/proc/self/ns/pid");
    return inode;
}

// Nothing if the scope has no cgroup, or this process cannot see it. An extern step's may be empty
// all its life, so a job's `lasts_while_empty`.
std::optional<Life> life_in_cgroup(const Scope& scope, bool lasts_while_empty) {
    if (scope.cgroup.empty()) return std::nullopt;
    const uint64_t id = inode_of(scope.cgroup);
    if (id == 0) {
        // What outlasts the job: the folder above its own and, under version 1, above its user's.
        const size_t lasting = std::min(scope.cgroup.rfind('/', scope.cgroup.rfind("/step_") - 1),
                                        scope.cgroup.rfind("/uid_"));
        if (errno != ENOENT || inode_of(scope.cgroup.substr(0, lasting)) == 0) return std::nullopt;
    }
    if (id != scope.cgroup_id) return Life::ended;
    if (const auto events = read_file(scope.cgroup + "/cgroup.events", 4096)) {
        if (!lasts_while_empty && events->find("populated 0") != std::string::npos)
            return Life::ended;
        return events->find("frozen 1") != std::string::npos ? Life::suspended : Life::running;
    }
    // Version 1's freezer. The list of a step's processes is within no bytes only if it is empty.
    const auto state = read_file(scope.cgroup + "/freezer.state", 64);
    if (!state) return inode_of(scope.cgroup) == 0 ? std::optional(Life::ended) : std::nullopt;
    if (!lasts_while_empty && read_file(scope.cgroup + "/cgroup.procs", 0)) return Life::ended;
    return state->starts_with("FROZEN") ? Life::suspended : Life::running;
}

}  // namespace

Scope scope_in(const std::string& cgroup) {
    const uint64_t id = cgroup.empty() ? 0 : inode_of(cgroup);
    return {id != 0 ? cgroup : "", id, own_pid_namespace()};
}

bool is_foreign(const Scope& scope) {
    return scope.pid_namespace != 0 && scope.pid_namespace != own_pid_namespace();
}

Life life_of(const StepEntry& step) {
    const std::optional<Life> in_cgroup = life_in_cgroup(step.scope, false);
    if (in_cgroup == Life::ended || is_foreign(step.scope))
        return in_cgroup.value_or(Life::unknown);
    // A launch has no cgroup of its own, and ends before its step.
    if ((!in_cgroup || step.is_claim()) && !has_live_process(step)) return Life::ended;
    const bool stopped = !step.tasks.empty() && is_stopped(step.tasks.front());
    return stopped ? Life::suspended : in_cgroup.value_or(Life::running);
}

Life life_of(const JobEntry& job) {
    const std::optional<Life> in_cgroup = life_in_cgroup(job.scope, true);
    if (in_cgroup == Life::ended || is_foreign(job.scope)) return in_cgroup.value_or(Life::unknown);
    if (std::any_of(job.processes.begin(), job.processes.end(), is_stopped)) return Life::suspended;
    if (in_cgroup) return *in_cgroup;
    if (std::any_of(job.processes.begin(), job.processes.end(), is_alive)) return Life::running;
    // Between its steps, such a job leaves no trace on the node.
    const bool holds_anything =
        job.asked || job.quota != Resources{} ||
        std::any_of(job.openings.begin(), job.openings.end(),
                    [](const Opening& opening) { return is_alive(opening.process); });
    return holds_anything ? Life::unknown : Life::ended;
}

}  // namespace berth
