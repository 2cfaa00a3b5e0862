#include "cli/stacks/processes.hpp"

#include <algorithm>
#include <filesystem>

#include "cli/site/this_node.hpp"
#include "cli/stacks/groups.hpp"
#include "cli/stream.hpp"
#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::stacks {
namespace {

// Linux lets arguments and environment take at most 6 MiB together.
constexpr size_t kMaxEnvironBytes = 8 << 20;
constexpr size_t kMaxStatusBytes = 1 << 20;  // Most of it can be a list of groups.
constexpr std::string_view kNul("\0", 1);

using Memberships = std::map<pid_t, Membership>;

// PID JOBID STEPID LOCALID GLOBALID
Memberships ask_for_members(uint32_t job) {
    Memberships members;
    const auto add = [&](std::string_view line) {
        const auto words = split(line, " ");
        if (words.size() != 5) return;
        if (const auto pid = parse_number<pid_t>(words[0]))
            members[*pid] = {job, std::string(words[2]), parse_number<int>(words[4])};
    };
    // It fails on a node that has no step of this component.
    static_cast<void>(cli::lines_of_program({"scontrol", "listpids", std::to_string(job)}, add));
    return members;
}

struct Inspection {
    Insides insides;
    int error = 0;
    bool is_berth = false;
    BERTH_FIELDS(insides, error, is_berth)
};

Inspection inspect(pid_t pid) {
    const std::vector<pid_t> threads = live_threads(pid);
    const std::string folder = fmt::format("/proc/{}/", threads.empty() ? pid : threads[0]);
    const auto variables = read_file(folder + "environ", kMaxEnvironBytes);
    if (!variables) return {.error = variables.error().code};

    std::error_code ignored;
    const auto program = std::filesystem::read_symlink(folder + "exe", ignored);
    Inspection found{{.program = program.filename()}};
    found.is_berth = program == std::filesystem::read_symlink("/proc/self/exe", ignored);
    for (const std::string_view entry : split(*variables, kNul)) {
        const std::string_view name = entry.substr(0, entry.find('='));
        if (name != entry && is_rank_variable(name))
            found.insides.variables.emplace(name, entry.substr(name.size() + 1, kMaxNameBytes));
    }
    const std::string arguments = read_file(folder + "cmdline", kMaxEnvironBytes).value_or("");
    found.insides.world = world_in_arguments(split(arguments, kNul)).substr(0, kMaxNameBytes);
    const auto note = [&](std::string_view line) { found.insides.has_mpi |= is_mpi_library(line); };
    static_cast<void>(cli::lines_of_file(folder + "maps", note));  // It may have just ended.
    return found;
}

}  // namespace

std::optional<ThreadStatus> status_of(pid_t tid) {
    const auto text = read_file(fmt::format("/proc/{0}/task/{0}/status", tid), kMaxStatusBytes);
    if (!text) return std::nullopt;
    ThreadStatus status;
    for (const std::string_view line : split(*text, "\n")) {
        const auto words = split(line, "\t ");
        if (words.size() < 2) continue;
        const long long number = parse_number<long long>(words[1]).value_or(0);
        if (words[0] == "Name:") status.name = trim(line.substr(words[0].size()));
        if (words[0] == "State:") status.state = words[1][0];
        if (words[0] == "PPid:") status.parent = static_cast<pid_t>(number);
        if (words[0] == "TracerPid:") status.tracer = static_cast<pid_t>(number);
        if (words[0] == "Uid:") status.uid = static_cast<uid_t>(number);
        if (words[0] == "VmRSS:") status.resident_kib = number;
        if (words[0].ends_with("voluntary_ctxt_switches:")) status.switches += number;
    }
    if (status.state == 'Z' || status.state == 'X') return std::nullopt;
    return status;
}

std::vector<pid_t> live_threads(pid_t pid) {
    std::vector<pid_t> threads = cli::numbered_entries(fmt::format("/proc/{}/task", pid));
    if (!status_of(pid)) std::erase(threads, pid);
    return threads;
}

ProcessTable read_processes(const std::vector<uint32_t>& jobs, const Children& children) {
    Memberships members;
    const auto ask = [&](size_t i) { return encode(ask_for_members(jobs[i])); };
    for (const auto& listed : children.run(jobs.size(), ask))
        members.merge(listed.and_then(decode<Memberships>).value_or(Memberships{}));

    std::vector<Process> candidates;
    for (const pid_t pid : cli::numbered_entries("/proc")) {
        auto status = status_of(pid);
        if (!status) {
            // Its other threads may outlive the main one.
            const std::vector<pid_t> threads = live_threads(pid);
            if (!threads.empty()) status = status_of(threads[0]);
        }
        const auto member = members.find(pid);
        if (!status || (status->uid != ::getuid() && member == members.end())) continue;
        candidates.push_back({pid, status->parent, status->name, status->resident_kib});
        if (member != members.end()) candidates.back().membership = member->second;
    }

    // The list is of no use unless its pids are those of this PID namespace.
    ProcessTable table{.slurm_listed = members.contains(::getpid())};
    const auto inspections = children.run(
        candidates.size(), [&](size_t i) { return encode(inspect(candidates[i].pid)); });
    for (size_t i = 0; i < candidates.size(); ++i) {
        Process& process = candidates[i];
        const auto found = inspections[i].and_then(decode<Inspection>);
        if (!found) {
            table.failures[process.pid] = found.error();
        } else if (found->is_berth || found->error == ENOENT || found->error == ESRCH) {
            continue;
        } else if (found->error == 0) {
            process.insides = found->insides;
        }
        if (!table.slurm_listed) process.membership.reset();
        table.processes.push_back(std::move(process));
    }
    return table;
}

}  // namespace berth::stacks
