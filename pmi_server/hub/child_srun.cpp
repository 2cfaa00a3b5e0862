#include "pmi_server/hub/child_srun.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "common/subprocess.hpp"
#include "common/text.hpp"

namespace berth::pmi {
namespace {

bool starts_with_any(std::string_view name, std::initializer_list<std::string_view> prefixes) {
    return std::any_of(prefixes.begin(), prefixes.end(),
                       [name](auto prefix) { return name.starts_with(prefix); });
}

// srun reads most of Slurm's variables as options.
bool belongs_to_one_step(std::string_view name) {
    if (starts_with_any(
            name, {"SLURM_CONF", "SLURM_CLUSTER_NAME", "SLURM_WORKING_CLUSTER", "SLURM_SUBMIT_",
                   "SLURM_ARRAY_", "SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURM_JOB_CPUS_PER_NODE",
                   "SLURM_TASKS_PER_NODE", "SLURM_BERTH_FABRIC", "PMIX_MCA_"})) {
        return false;
    }
    return starts_with_any(name, {"SLURM", "_SLURM", "SRUN_", "PMI_", "PMIX_"});
}

// If Slurm's package has been updated, the new srun is the one that fits the libraries and plugins
// now installed. If there is none, the kernel can still run the old.
std::string own_program() {
    constexpr const char* kRunning = "/proc/self/exe";
    constexpr std::string_view kDeleted = " (deleted)";
    std::error_code ignored;
    std::string path = std::filesystem::read_symlink(kRunning, ignored);
    if (path.ends_with(kDeleted)) path.resize(path.size() - kDeleted.size());
    return ::access(path.c_str(), X_OK) == 0 ? path : kRunning;
}

}  // namespace

// The parent's step may hold all of the job's CPUs in Slurm's books, hence --overlap.
std::vector<std::string> child_arguments(const Spawn& spawn, const std::string& job,
                                         const std::vector<std::string>& nodes,
                                         std::chrono::seconds wait) {
    const std::string name = std::filesystem::path(spawn.child.apps.front().program).filename();
    std::vector<std::string> arguments = {"srun",
                                          "--jobid=" + job,
                                          "--job-name=" + name,
                                          "--ntasks=" + std::to_string(nodes.size()),
                                          "--nodelist=" + join(nodes, ","),
                                          "--distribution=arbitrary",
                                          "--overlap",
                                          "--overcommit",
                                          "--immediate=10",
                                          "--input=none",
                                          "--export=ALL",
                                          "--berth-pmi",
                                          "--berth-wait=" + std::to_string(wait.count())};
    if (spawn.without_contexts) arguments.emplace_back("--hfi-contexts=0");
    arguments.push_back(spawn.starter);
    return arguments;
}

Environment child_environment(const Environment& parent, std::vector<App>& apps) {
    const auto of_one_step = [](const auto& variable) {
        return belongs_to_one_step(variable.first);
    };
    Environment environment = parent;
    std::erase_if(environment, of_one_step);
    for (App& app : apps) std::erase_if(app.environment, of_one_step);
    for (const auto& variable : Environment(apps.front().environment)) {
        const auto agrees = [&](const App& app) {
            return lookup(app.environment, variable.first) == variable.second;
        };
        if (!std::all_of(apps.begin(), apps.end(), agrees)) continue;
        environment[variable.first] = variable.second;
        for (App& app : apps) app.environment.erase(variable.first);
    }
    return environment;
}

Result<std::unique_ptr<ChildSrun>> ChildSrun::start(Loop& loop, std::vector<std::string> arguments,
                                                    const Environment& environment,
                                                    std::function<void(int)> on_exit) {
    const std::string program = own_program();
    // srun blocks and handles signals in its own way, and the new one must start afresh.
    const auto started = start_command({.program = program,
                                        .argv = std::move(arguments),
                                        .environment = environment,
                                        .reset_signals = true});
    if (!started) return fail_because(started.error(), "cannot run {}", program);
    const pid_t pid = *started;

    std::unique_ptr<ChildSrun> child(new ChildSrun(pid));
    child->waiter_ = std::thread(
        [&loop, pid, alive = std::weak_ptr(child->alive_), on_exit = std::move(on_exit)] {
            siginfo_t exit{};
            while (waitid(P_PID, pid, &exit, WEXITED | WNOWAIT) != 0 && errno == EINTR) continue;
            loop.post([=, code = exit.si_status + (exit.si_code == CLD_EXITED ? 0 : 128)] {
                if (!alive.expired()) on_exit(code);
            });
        });
    return child;
}

void ChildSrun::signal(int number) const {
    ::kill(pid_, number);
}

ChildSrun::~ChildSrun() {
    signal(SIGKILL);
    if (waiter_.joinable()) waiter_.join();
    ::waitpid(pid_, nullptr, 0);
}

}  // namespace berth::pmi
