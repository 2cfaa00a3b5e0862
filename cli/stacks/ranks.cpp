#include "cli/stacks/ranks.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "cli/plan/hostfile.hpp"
#include "common/text.hpp"

namespace berth::stacks {
namespace {

struct Launcher {
    std::string_view rank;
    std::string_view size;
    std::array<std::string_view, 2> world;
    std::string_view only_with;  // For a rank's variable that programs also use for their own ends.
};

constexpr std::array<Launcher, 5> kLaunchers{{
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"}},
    {"PMI_RANK", "PMI_SIZE", {"I_MPI_HYDRA_UUID", "HYDRA_BSTRAP_PGID"}},
    {"PMIX_RANK", "", {"PMIX_NAMESPACE"}},  // prterun, and Hydra's PMIx
    {"PMI_ID", "", {}},                     // Hydra with -pmi-port
    {"RANK", "WORLD_SIZE", {"MASTER_ADDR", "MASTER_PORT"}, "TORCHELASTIC_RUN_ID"},  // torchrun
}};

constexpr std::array<std::string_view, 4> kSlurmVariables{"SLURM_JOB_ID", "SLURM_STEP_ID",
                                                          "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"};

// Every child of these is a rank, or one of these, or of the next list.
constexpr std::array<std::string_view, 14> kDaemons{
    "mpirun",          "mpiexec",   "mpirun.openmpi", "mpiexec.openmpi", "orterun",
    "prterun",         "orted",     "prted",          "mpiexec.hydra",   "hydra_pmi_proxy",
    "hydra_bstrap_pr", "pmi_proxy", "mpirun.mpich",   "mpiexec.mpich"};
constexpr std::array<std::string_view, 3> kRemoteStarters{"srun", "ssh", "rsh"};

// Programs that only wait for the one that they start.
constexpr std::array<std::string_view, 16> kWrappers{
    "sh",   "bash",    "dash",   "zsh",  "ksh",   "csh",     "tcsh",         "bsd-csh",
    "time", "timeout", "strace", "perf", "flock", "starter", "starter-suid", "busybox"};

template <size_t N>
bool is_among(const std::array<std::string_view, N>& names, std::string_view name) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

std::optional<std::string> variable_of(const Process* process, std::string_view name) {
    if (process == nullptr || !process->insides) return std::nullopt;
    return lookup(process->insides->variables, name);
}

std::optional<int> number_in(const Process* process, std::string_view name) {
    const auto count = parse_number<int>(variable_of(process, name).value_or(""));
    return count >= 0 && count <= cli::kMaxRanks ? count : std::nullopt;
}

bool is_wrapper(const Process& process) {
    return is_among(kWrappers, process.insides ? process.insides->program : process.name);
}

bool is_daemon(const Process& process) {
    return is_among(kDaemons, process.name);
}

bool has_mpi(const Process& process) {
    return process.insides && process.insides->has_mpi && !is_wrapper(process);
}

class Family {
  public:
    Family(std::vector<Process> processes, const std::vector<uint32_t>& jobs, bool slurm_listed)
        : processes_(std::move(processes)) {
        for (const Process& process : processes_) by_pid_[process.pid] = &process;
        for (const auto& [pid, process] : by_pid_) children_[process->parent].push_back(process);
        for (Process& process : processes_) {
            if (!process.membership) take_its_word(process, jobs, slurm_listed);
        }
    }

    std::vector<Rank> ranks() const {
        std::vector<Rank> found;
        for (const auto& [pid, process] : by_pid_) {
            // The extern step's task only keeps that step alive.
            const auto& member = process->membership;
            if (member && member->task && member->step != "extern") {
                found.push_back(as_task(*process, *member));
            } else if (is_launched(*process) && !launches(*process)) {
                found.push_back(as_launched(*process));
            }
        }
        return found;
    }

  private:
    // What ssh starts has the job's variables if the launcher forwards them, and else none.
    void take_its_word(Process& process, const std::vector<uint32_t>& jobs, bool slurm_listed) {
        const auto job = parse_number<uint32_t>(variable_of(&process, "SLURM_JOB_ID").value_or(""));
        if (!job || std::find(jobs.begin(), jobs.end(), *job) == jobs.end()) return;
        const bool is_task = !slurm_listed && parent_of(process) == nullptr;
        process.membership = {*job, variable_of(&process, "SLURM_STEP_ID").value_or("batch"),
                              is_task ? number_in(&process, "SLURM_PROCID") : std::nullopt};
    }

    const Process* parent_of(const Process& process) const {
        const auto parent = by_pid_.find(process.parent);
        return parent == by_pid_.end() ? nullptr : parent->second;
    }

    // Nearest first. Below a process that `enters` refuses, nothing is listed.
    template <class Enters>
    std::vector<const Process*> tree_of(const Process& top, Enters enters) const {
        std::vector<const Process*> tree{&top};
        // The table was not read in one instant, so a reused pid could make a loop of it.
        for (size_t i = 0; i < tree.size() && tree.size() <= processes_.size(); ++i) {
            const auto children = children_.find(tree[i]->pid);
            if (children == children_.end() || !enters(*tree[i])) continue;
            tree.insert(tree.end(), children->second.begin(), children->second.end());
        }
        return tree;
    }

    std::vector<const Process*> tree_of(const Process& top) const {
        return tree_of(top, [](const Process&) { return true; });
    }

    // Intel's `mpirun` is a script, whose children are no ranks.
    bool is_daemons_child(const Process& process) const {
        const Process* parent = parent_of(process);
        return parent != nullptr && is_daemon(*parent) && !is_wrapper(*parent);
    }

    // A number that the parent has too may be left over from an outer launch.
    const Launcher* launcher_of(const Process& process) const {
        const Process* parent = parent_of(process);
        const Launcher* inherited = nullptr;
        for (const Launcher& launcher : kLaunchers) {
            const auto number = number_in(&process, launcher.rank);
            const bool marked = !launcher.only_with.empty();
            if (!number || (marked && !variable_of(&process, launcher.only_with))) continue;
            // A wrapper may export a number for its program, and MPI_Init may set one.
            const bool may_launch = parent != nullptr && parent->insides && !is_wrapper(*parent) &&
                                    (marked || !has_mpi(*parent));
            if (may_launch && number_in(parent, launcher.rank) != number) return &launcher;
            if (inherited == nullptr) inherited = &launcher;
        }
        return is_daemons_child(process) ? inherited : nullptr;
    }

    bool is_launched(const Process& process) const {
        if (is_daemon(process) || is_among(kRemoteStarters, process.name)) return false;
        const bool numbered = launcher_of(process) != nullptr;
        if (!process.membership) return numbered && !variable_of(&process, "SLURM_JOB_ID");
        return numbered || is_daemons_child(process);
    }

    // A rank of MPI stays one when it starts a daemon, as Open MPI's do without mpirun.
    bool launches(const Process& top) const {
        const auto is_ranks_daemon = [this](const Process& process) {
            const Process* parent = parent_of(process);
            return is_daemon(process) && parent != nullptr && has_mpi(*parent);
        };
        const auto tree = tree_of(top, std::not_fn(is_ranks_daemon));
        return std::any_of(tree.begin(), tree.end(), [&](const Process* process) {
            return (is_daemon(*process) && !is_ranks_daemon(*process)) ||
                   (process != &top && is_launched(*process));
        });
    }

    // The first that has loaded MPI. Without one, the largest of those that the wrappers run.
    pid_t program_of(const Process& top) const {
        for (const Process* process : tree_of(top)) {
            if (has_mpi(*process)) return process->pid;
        }
        return largest_below_wrappers(top);
    }

    pid_t largest_below_wrappers(const Process& top) const {
        const auto tree = tree_of(top, is_wrapper);
        const auto weight = [this](const Process* process) {
            const bool waits = is_wrapper(*process) && children_.contains(process->pid);
            return std::pair(!waits, process->resident_kib);
        };
        return (*std::max_element(tree.begin(), tree.end(),
                                  [&](auto* a, auto* b) { return weight(a) < weight(b); }))
            ->pid;
    }

    Rank as_task(const Process& task, const Membership& member) const {
        const bool is_script = std::isdigit(static_cast<unsigned char>(member.step[0])) == 0;
        const bool starts_ranks = launches(task);
        // Only this number counts the earlier components of a heterogeneous step.
        const auto number = number_in(&task, "SLURM_PROCID");
        return {{.role = is_script || starts_ranks ? Role::launcher : Role::task,
                 .job = member.job,
                 .step = member.step,
                 .size = is_script ? 1 : number_in(&task, "SLURM_STEP_NUM_TASKS").value_or(0),
                 .relative = !number},
                number ? number : member.task,
                starts_ranks ? largest_below_wrappers(task) : program_of(task)};
    }

    Rank as_launched(const Process& top) const {
        const Membership member = top.membership.value_or(Membership{});
        Rank rank{{Role::launched, member.job, member.step}, std::nullopt, program_of(top)};
        const Launcher* launcher = launcher_of(top);
        if (launcher == nullptr) return rank;
        rank.number = number_in(&top, launcher->rank);
        rank.source.size = number_in(&top, launcher->size).value_or(0);
        std::string& world = rank.source.world;
        if (const auto& parent = parent_of(top)->insides) world = parent->world;
        if (world.empty()) {
            for (const std::string_view name : launcher->world)
                world += variable_of(&top, name).value_or("") + ' ';
        }
        if (trim(world).empty()) world = "step " + member.step;
        return rank;
    }

    std::vector<Process> processes_;
    std::map<pid_t, const Process*> by_pid_;
    std::map<pid_t, std::vector<const Process*>> children_;
};

}  // namespace

bool is_rank_variable(std::string_view name) {
    const auto reads = [name](const Launcher& launcher) {
        return name == launcher.rank || name == launcher.size || name == launcher.only_with ||
               is_among(launcher.world, name);
    };
    return !name.empty() && (is_among(kSlurmVariables, name) ||
                             std::any_of(kLaunchers.begin(), kLaunchers.end(), reads));
}

std::string world_in_arguments(const std::vector<std::string_view>& arguments) {
    const auto value_of = [&](std::string_view option) {
        const auto at = std::find(arguments.begin(), arguments.end(), option);
        return arguments.end() - at > 1 ? std::string(at[1]) : "";
    };
    const std::string mpiexec = value_of("--control-port");
    return mpiexec.empty() ? "" : mpiexec + ' ' + value_of("--pgid");
}

std::vector<Rank> find_ranks(std::vector<Process> processes, const std::vector<uint32_t>& jobs,
                             bool slurm_listed) {
    return Family(std::move(processes), jobs, slurm_listed).ranks();
}

}  // namespace berth::stacks
