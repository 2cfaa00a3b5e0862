#include "spank/keeper/rdma_cgroup.hpp"

#include <fcntl.h>

#include <filesystem>

#include "common/fd.hpp"
#include "common/file.hpp"
#include "common/text.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

constexpr const char* kCgroupRoot = "/sys/fs/cgroup";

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

}  // namespace

StepCgroup StepCgroup::leave() {
    StepCgroup found;
    const std::string lines = read_file("/proc/self/cgroup", 65536).value_or("");
    for (const std::string_view line : split(lines, "\n")) {
        // ID:CONTROLLERS:PATH, with no controllers in the unified hierarchy.
        const size_t first = line.find(':') + 1;
        const size_t second = line.find(':', first);
        const std::string controllers(line.substr(first, second - first));
        const std::string path(line.substr(second + 1));
        const size_t step = path.rfind("/step_");
        if (controllers.empty() && step != std::string::npos) {
            // SCOPE/JOB/step_N/slurm. A slurmstepd waits in SCOPE/system until it has a step.
            found.step_ = kCgroupRoot + path.substr(0, path.find('/', step + 1));
            join_cgroup(std::filesystem::path(found.step_).parent_path().parent_path() / "system");
        } else if (!controllers.empty() && path.find("/job_") != std::string::npos) {
            join_cgroup(fmt::format("{}/{}", kCgroupRoot, controllers));
        }
    }
    return found;
}

Result<> StepCgroup::limit_job(const Amounts& objects) const {
    return limit_objects(std::filesystem::path(step_).parent_path(), objects);
}

Result<> StepCgroup::limit_step(const Amounts& objects) const {
    return limit_objects(step_, objects);
}

}  // namespace berth::keeper
