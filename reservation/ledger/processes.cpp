#include "reservation/ledger/processes.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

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

// The environment of each of `uid`'s processes that is no older than `started`, with a NUL before
// and after each variable.
using Environs = std::map<pid_t, std::string>;
Environs read_environs(uid_t uid, uint64_t started) {
    Environs environs;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
        const auto pid = parse_number<pid_t>(entry.path().filename().native());
        struct stat owner {};
        if (!pid || ::stat(entry.path().c_str(), &owner) != 0 || owner.st_uid != uid ||
            stat_of(*pid).value_or(ProcessStat{}).started < started) {
            continue;
        }
        environs[*pid] = '\0' + read_file(entry.path() / "environ", kMaxEnvironBytes).value_or("");
    }
    return environs;
}

// Reading an environment waits for the process's memory, which a stalled file system can hold for
// ever. The caller may have the ledger's lock, so it gives up, and does not try again until then.
std::optional<Environs> environs_of(uid_t uid, uint64_t started) {
    constexpr std::chrono::seconds kReadTimeout{2};
    static std::map<uid_t, std::future<Environs>> stalled;
    if (stalled.contains(uid) &&
        stalled[uid].wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
        return std::nullopt;
    }
    std::packaged_task<Environs(uid_t, uint64_t)> scan(read_environs);
    std::future<Environs> result = scan.get_future();
    std::thread scanner(std::move(scan), uid, started);
    if (result.wait_for(kReadTimeout) == std::future_status::ready) {
        scanner.join();
        return result.get();
    }
    scanner.detach();
    stalled[uid] = std::move(result);
    return std::nullopt;
}

bool has_variable(const std::string& variables, const std::string& start) {
    return variables.find('\0' + start) != std::string::npos;
}

bool any_descendant_carries(const StepEntry& step, const std::string& grant_path) {
    uint64_t first = step.tasks.empty() ? 0 : UINT64_MAX;
    for (const Process& task : step.tasks) first = std::min(first, task.started);
    const auto environs = environs_of(step.uid, first);
    return !environs || std::any_of(environs->begin(), environs->end(), [&](const auto& process) {
        return has_variable(process.second, "BERTH_GRANT=" + grant_path + '\0');
    });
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
           any_descendant_carries(step, grant_path);
}

std::map<int, int> hfi_users_without_grant(uid_t uid, uint32_t job) {
    std::map<int, int> users;
    for (const auto& [pid, variables] : environs_of(uid, 0).value_or(Environs{})) {
        if (!has_variable(variables, fmt::format("SLURM_JOB_ID={}", job) + '\0') ||
            has_variable(variables, "BERTH_GRANT=")) {
            continue;
        }
        std::error_code error;
        for (auto fd = std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid), error);
             fd != std::filesystem::directory_iterator(); fd.increment(error)) {
            const int number = parse_number<int>(fd->path().filename().native()).value_or(-1);
            if (const auto unit = hfi_unit_open_at(pid, number)) ++users[*unit];
        }
    }
    return users;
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
