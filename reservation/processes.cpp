#include "reservation/processes.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "common/file.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

// Linux lets arguments and environment take at most 6 MiB together.
constexpr size_t kMaxEnvironBytes = 8 << 20;

struct ProcessStat {
    bool ended = false;
    uint64_t started = 0;
};

std::optional<ProcessStat> stat_of(pid_t pid) {
    const auto text = read_file(fmt::format("/proc/{}/stat", pid), 4096);
    if (!text) return std::nullopt;
    // The fields from the third on. The second is the command, which may hold anything.
    const auto fields = split(std::string_view(*text).substr(text->rfind(')') + 1), " ");
    if (fields.size() < 20) return std::nullopt;
    // A process whose first thread has exited shows as a zombie while the others run.
    const bool ended = (fields[0] == "Z" || fields[0] == "X") && parse_number<int>(fields[17]) <= 1;
    return ProcessStat{ended, parse_number<uint64_t>(fields[19]).value_or(0)};
}

// Slurm puts the tasks in the first one's process group or, in some releases, each in its own.
bool group_lives(const Process& leader) {
    if (leader.pid <= 1 || (::kill(-leader.pid, 0) != 0 && errno == ESRCH)) return false;
    // If the leader's pid is in use by a later process, the group is that one's.
    const auto now = stat_of(leader.pid);
    return !now || leader.started == 0 || now->started == leader.started;
}

bool any_process_carries(uid_t uid, const std::string& variable) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
        struct stat owner {};
        if (!parse_number<int>(entry.path().filename().native()) ||
            ::stat(entry.path().c_str(), &owner) != 0 || owner.st_uid != uid) {
            continue;
        }
        const std::string variables =
            '\0' + read_file(entry.path() / "environ", kMaxEnvironBytes).value_or("");
        if (variables.find('\0' + variable + '\0') != std::string::npos) return true;
    }
    return false;
}

}  // namespace

std::optional<Process> find_process(pid_t pid) {
    const auto stat = stat_of(pid);
    if (!stat || stat->ended) return std::nullopt;
    return Process{pid, stat->started};
}

bool is_alive(const Process& process) {
    return find_process(process.pid) == process;
}

bool has_live_process(const StepEntry& step, const std::string& grant_path) {
    const auto lives = [](const Process& task) { return group_lives(task) || is_alive(task); };
    return (step.tasks.empty() ? group_lives({step.group})
                               : std::any_of(step.tasks.begin(), step.tasks.end(), lives)) ||
           any_process_carries(step.uid, "BERTH_GRANT=" + grant_path);
}

std::optional<int> hfi_unit_open_at(pid_t pid, int fd) {
    constexpr std::string_view kPrefix = "/dev/hfi1_";
    std::error_code error;
    const std::string path =
        std::filesystem::read_symlink(fmt::format("/proc/{}/fd/{}", pid, fd), error);
    if (!path.starts_with(kPrefix)) return std::nullopt;
    return parse_number<int>(path.substr(kPrefix.size()));
}

}  // namespace berth
