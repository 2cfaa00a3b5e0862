#include "reservation/ledger/processes.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "common/file.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

struct ProcessStat {
    bool ended = false;
    uint64_t started = 0;
    bool stopped = false;
    pid_t parent = 0;
    pid_t group = 0;
    std::string command;
};

std::optional<ProcessStat> stat_of(pid_t pid) {
    const auto text = read_file(fmt::format("/proc/{}/stat", pid), 4096);
    if (!text) return std::nullopt;
    // The fields from the third on. The second is the command, which may hold anything.
    const auto fields = split(std::string_view(*text).substr(text->rfind(')') + 1), " ");
    if (fields.size() < 20) return std::nullopt;
    // A process whose first thread has exited shows as a zombie while the others run.
    const bool ended = (fields[0] == "Z" || fields[0] == "X") && parse_number<int>(fields[17]) <= 1;
    const size_t name = text->find('(') + 1;
    return ProcessStat{.ended = ended,
                       .started = parse_number<uint64_t>(fields[19]).value_or(0),
                       .stopped = fields[0] == "T",
                       .parent = parse_number<pid_t>(fields[1]).value_or(0),
                       .group = parse_number<pid_t>(fields[2]).value_or(0),
                       .command = text->substr(name, text->rfind(')') - name)};
}

// Slurm puts the tasks in the first one's process group or, in some releases, each in its own.
bool group_lives(const Process& leader) {
    if (leader.pid <= 1 || (::kill(-leader.pid, 0) != 0 && errno == ESRCH)) return false;
    // If the leader's pid is in use by a later process, the group is that one's.
    const auto now = stat_of(leader.pid);
    return !now || leader.started == 0 || now->started == leader.started;
}

// `looks` counts down with each descriptor.
std::vector<int> hfi_units_of(pid_t pid, int& looks) {
    std::vector<int> units;
    std::error_code error;
    for (auto fd = std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid), error);
         fd != std::filesystem::directory_iterator() && looks-- > 0; fd.increment(error)) {
        const int number = parse_number<int>(fd->path().filename().native()).value_or(-1);
        if (const auto unit = hfi_unit_open_at(pid, number)) units.push_back(*unit);
    }
    return units;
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

bool has_live_process(const StepEntry& step) {
    const auto lives = [](const Process& task) { return group_lives(task) || is_alive(task); };
    return step.tasks.empty() ? group_lives({step.group})
                              : std::any_of(step.tasks.begin(), step.tasks.end(), lives);
}

bool is_stopped(const Process& process) {
    const auto stat = stat_of(process.pid);
    return stat && stat->started == process.started && stat->stopped;
}

std::vector<Ancestor> ancestry_of(pid_t pid) {
    std::vector<Ancestor> ancestry;
    while (pid > 1 && ancestry.size() < kMaxAncestors) {
        const auto stat = stat_of(pid);
        if (!stat) break;
        ancestry.push_back({pid, stat->group, stat->command});
        pid = stat->parent;
    }
    return ancestry;
}

std::vector<HfiUser> find_hfi_users(const std::set<uid_t>& users) {
    std::vector<HfiUser> found;
    int looks = kMaxHfiLooks;
    std::error_code error;
    for (auto entry = std::filesystem::directory_iterator("/proc", error);
         entry != std::filesystem::directory_iterator() && looks-- > 0 &&
         found.size() < kMaxHfiUsers;
         entry.increment(error)) {
        const auto pid = parse_number<pid_t>(entry->path().filename().native());
        struct stat owner {};
        if (!pid || ::stat(entry->path().c_str(), &owner) != 0 || !users.contains(owner.st_uid))
            continue;
        const std::vector<int> units = hfi_units_of(*pid, looks);
        if (units.empty()) continue;
        std::set<pid_t> lineage;
        for (const Ancestor& ancestor : ancestry_of(*pid))
            lineage.insert({ancestor.pid, ancestor.group});
        for (size_t i = 0; i < units.size() && found.size() < kMaxHfiUsers; ++i)
            found.push_back({owner.st_uid, units[i], lineage});
    }
    return found;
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
