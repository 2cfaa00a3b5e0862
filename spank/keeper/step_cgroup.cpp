#include "spank/keeper/step_cgroup.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "common/fd.hpp"
#include "common/file.hpp"
#include "common/text.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

constexpr const char* kCgroupRoot = "/sys/fs/cgroup";
constexpr const char* kLeafPrefix = "berth_";

Result<> write_control(const std::filesystem::path& file, std::string_view value) {
    const Fd fd(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
    if (!fd || !write_all(fd.get(), value)) return fail_errno("cannot write {}", file.native());
    return {};
}

Result<> limit_objects(const std::filesystem::path& cgroup, const Amounts& objects) {
    if (objects.empty()) return {};
    if (cgroup.empty()) return fail("verbs_objects needs Slurm's cgroup/v2 plugin");
    std::filesystem::path above = kCgroupRoot;
    for (const auto& part : cgroup.lexically_relative(kCgroupRoot)) {
        if (auto on = write_control(above / "cgroup.subtree_control", "+rdma"); !on) return on;
        above /= part;
    }
    for (const auto& [device, limit] : objects) {
        auto set =
            write_control(cgroup / "rdma.max", fmt::format("{} hca_object={}", device, limit));
        if (!set) return set;
    }
    return {};
}

void join_cgroup(const std::filesystem::path& cgroup) {
    warn_on_failure(write_control(cgroup / "cgroup.procs", "0"),
                    "berth-keeper stays in the job's cgroup, and may be killed with the step");
}

std::string parent_of(const std::string& folder) {
    return folder.substr(0, folder.rfind('/'));
}

struct Membership {
    std::string controllers;  // Empty in the unified hierarchy.
    std::string path;

    std::string root() const {
        return controllers.empty() ? kCgroupRoot : fmt::format("{}/{}", kCgroupRoot, controllers);
    }
};

std::vector<Membership> cgroups_of(const std::string& process) {
    std::vector<Membership> found;
    const std::string lines = read_file("/proc/" + process + "/cgroup", 65536).value_or("");
    for (const std::string_view line : split(lines, "\n")) {
        // ID:CONTROLLERS:PATH
        const size_t first = line.find(':') + 1;
        const size_t second = line.find(':', first);
        found.push_back({std::string(line.substr(first, second - first)),
                         std::string(line.substr(second + 1))});
    }
    return found;
}

// Removes those that are empty, in order. Without the lock, slurmstepd could find the job's cgroup
// there, and gone before it has made its step's.
void remove_under_slurms_lock(const std::string& root, const std::vector<std::string>& cgroups) {
    const Fd lock(::open(root.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!lock || TEMP_FAILURE_RETRY(::flock(lock.get(), LOCK_EX)) != 0) return;
    for (const std::string& cgroup : cgroups) ::rmdir(cgroup.c_str());
    ::flock(lock.get(), LOCK_UN);  // A copy of this process may have the descriptor too.
}

std::vector<std::string> cgroups_in(const std::string& folder, std::string_view prefix) {
    std::vector<std::string> found;
    for (const std::string& name : list_folder(folder).value_or(std::vector<std::string>{})) {
        if (name.starts_with(prefix)) found.push_back(fmt::format("{}/{}", folder, name));
    }
    return found;
}

// Then the slurmstepd of the last of them removes the job's cgroup.
bool has_steps(const std::string& job) {
    return !cgroups_in(job, "step_").empty();
}

}  // namespace

// The part of `path` up to this step's folder, or nothing. That of a heterogeneous step's component
// ends in +NUMBER, and Slurm 26.05 does not name a job's by its number.
std::string StepCgroup::step_in(std::string_view path) const {
    const std::string ended = fmt::format("{}/", path);
    const size_t at = ended.rfind("/step_");
    if (at == std::string::npos || at == 0 ||
        ended.substr(at + 1, ended.find_first_of("/+", at + 1) - at - 1) != step_name_) {
        return "";
    }
    const std::string job = ended.substr(ended.rfind('/', at - 1) + 1);
    if (job.starts_with("job_") && !job.starts_with(fmt::format("job_{}/", job_))) return "";
    return ended.substr(0, ended.find('/', at + 1));
}

void StepCgroup::set_step(const std::string& folder) {
    step_ = kCgroupRoot + folder;
    leaf_ =
        fmt::format("{}/{}{}", parent_of(step_), kLeafPrefix, folder.substr(folder.rfind('_') + 1));
}

StepCgroup StepCgroup::leave(uint32_t job, uint32_t step) {
    StepCgroup found;
    found.job_ = job;
    found.step_name_ = "step_" + step_name(job, step).substr(std::to_string(job).size() + 1);
    for (const Membership& cgroup : cgroups_of("self")) {
        const std::string folder = found.step_in(cgroup.path);
        if (cgroup.controllers.empty() && !folder.empty()) {
            // SCOPE/JOB/step_N/slurm. A slurmstepd waits in SCOPE/system until it has a step.
            found.set_step(folder);
            join_cgroup(parent_of(parent_of(found.step_)) + "/system");
        } else if (!cgroup.controllers.empty() &&
                   (cgroup.path + "/").find(fmt::format("/job_{}/", job)) != std::string::npos) {
            join_cgroup(cgroup.root());
        }
    }
    return found;
}

void StepCgroup::learn_from(pid_t task) {
    if (!step_.empty()) return;
    for (const Membership& cgroup : cgroups_of(std::to_string(task))) {
        const std::string folder = step_in(cgroup.path);
        if (folder.empty()) continue;
        if (cgroup.controllers.empty()) {
            set_step(folder);
        } else if (cgroup.controllers == "freezer") {
            freezer_ = cgroup.root() + folder;
        } else {
            v1_.push_back({cgroup.root(), cgroup.root() + parent_of(folder)});
        }
    }
}

std::string StepCgroup::of_tasks() const {
    return step_.empty() ? freezer_ : step_ + "/user";
}

std::string StepCgroup::of_extern_step() const {
    const std::string& step = step_.empty() ? freezer_ : step_;
    return step.empty() ? "" : parent_of(step) + "/step_extern";
}

Result<> StepCgroup::adopt(pid_t process) {
    has_adopted_ = true;
    const std::string pid = std::to_string(process);
    for (const Hierarchy& hierarchy : v1_) {
        if (auto moved = write_control(hierarchy.job + "/cgroup.procs", pid); !moved) return moved;
    }
    if (leaf_.empty()) return {};
    if (::mkdir(leaf_.c_str(), 0755) != 0 && errno != EEXIST)
        return fail_errno("cannot make {}", leaf_);
    return write_control(leaf_ + "/cgroup.procs", pid);
}

void StepCgroup::run_as(const Identity& user, std::chrono::seconds timeout,
                        const std::function<void()>& work) {
    has_adopted_ = true;
    // It fails once the job has left the node, and then there is nothing to charge.
    berth::run_as(user, timeout, work, [this] { (void)adopt(0); });
}

void StepCgroup::remove() const {
    for (const auto& [root, job] : v1_) {
        if (!has_steps(job)) remove_under_slurms_lock(root, {job, parent_of(job)});
    }
    if (leaf_.empty() || ::rmdir(leaf_.c_str()) != 0) return;
    const std::string job = parent_of(leaf_);
    if (!has_steps(job)) remove_under_slurms_lock(parent_of(job), {job});
}

void StepCgroup::remove_abandoned() const {
    if (step_.empty()) return;
    const std::string scope = parent_of(parent_of(step_));
    for (const std::string& job : cgroups_in(scope, "")) {
        std::vector<std::string> cgroups = cgroups_in(job, kLeafPrefix);
        if (cgroups.empty() || has_steps(job)) continue;
        cgroups.push_back(job);
        remove_under_slurms_lock(scope, cgroups);
    }
}

Result<> StepCgroup::limit_job(const Amounts& objects) const {
    return limit_objects(std::filesystem::path(step_).parent_path(), objects);
}

Result<> StepCgroup::limit_step(const Amounts& objects) const {
    return limit_objects(step_, objects);
}

}  // namespace berth::keeper
