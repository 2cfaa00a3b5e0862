#include "cli/stacks/wording.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "cli/output.hpp"
#include "common/hostlist.hpp"
#include "common/text.hpp"
#include "reservation/ledger/json.hpp"

namespace berth::stacks {
namespace {

// A list of ranks that is wider does not push the other lines' stacks to the right.
constexpr size_t kMaxAlignedWidth = 40;

struct StateWords {
    const char* json;
    const char* text;
};

// In the order of State.
constexpr std::array<StateWords, 7> kStates{{
    {"exited", "exited"},
    {"unknown", "not found"},
    {"starting", "has not started its program yet"},
    {"unreadable", "unreadable"},
    {"stopped", "stopped"},
    {"uninterruptible", "in uninterruptible sleep"},
    {"running", ""},
}};

struct ObstacleWords {
    const char* reason;
    const char* advice;
};

// In the order of Obstacle.
constexpr std::array<ObstacleWords, 9> kObstacles{{
    {"", ""},
    {"ptrace is forbidden by kernel.yama.ptrace_scope=1",
     "To allow ptrace, have the program call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY), or ask an "
     "admin to run `sysctl kernel.yama.ptrace_scope=0` on the nodes."},
    {"ptrace is forbidden by kernel.yama.ptrace_scope=2",
     "To allow ptrace, ask an admin to run `sysctl kernel.yama.ptrace_scope=0` on the nodes."},
    {"ptrace is forbidden by kernel.yama.ptrace_scope=3",
     "To allow ptrace, an admin must set kernel.yama.ptrace_scope=0 in /etc/sysctl.d and reboot "
     "the nodes."},
    {"ptrace is forbidden, as the process is not dumpable",
     "A process is not dumpable if its program is setuid, setgid or unreadable, has capabilities, "
     "or calls prctl(PR_SET_DUMPABLE, 0). Run an ordinary copy that you can read, or have it call "
     "prctl(PR_SET_DUMPABLE, 1)."},
    {"another process traces it",
     "A process can have one tracer. Ask that debugger for the stack, or detach it."},
    {"ptrace is forbidden on the node",
     "Ask an admin whether SELinux (deny_ptrace), AppArmor or a seccomp filter forbids ptrace."},
    {"its memory or its files did not answer in time",
     "A stalled file system or device can hold a process's memory. --timeout waits longer."},
    {"", ""},
}};

const StateWords& words_for(State state) {
    return kStates[std::min(static_cast<size_t>(state), kStates.size() - 1)];
}

const ObstacleWords& words_for(Obstacle obstacle) {
    return kObstacles[std::min(static_cast<size_t>(obstacle), kObstacles.size() - 1)];
}

std::string reason_of(const Group& group) {
    return words_for(group.obstacle).reason + group.detail;
}

// Beyond ASCII there are further controls, and bytes that are no text at all.
std::string in_ascii(std::string_view text) {
    std::string shown;
    for (const char c : printable(text)) {
        const auto byte = static_cast<unsigned char>(c);
        shown += byte < 0x80 ? std::string(1, c) : fmt::format("\\x{:02x}", byte);
    }
    return shown;
}

std::string who_text(const Group& group) {
    std::vector<std::string> parts;
    if (!group.ranks.empty())
        parts.push_back((group.ranks.size() == 1 ? "rank " : "ranks ") +
                        format_ranges(group.ranks));
    if (group.unnumbered > 0)
        parts.push_back(count_of(group.unnumbered, parts.empty() ? "rank" : "other"));
    const std::string where = group.nodes.empty() ? "" : " on " + compress_hostlist(group.nodes);
    return in_ascii(join(parts, " and ") + where);
}

std::string place_text(const Group& group) {
    std::vector<std::string> names;
    for (auto run = group.place.begin(); run != group.place.end();) {
        const auto end = std::find_if(run, group.place.end(),
                                      [&](const std::string& name) { return name != *run; });
        names.push_back(end - run == 1 ? *run : fmt::format("{} (x{})", *run, end - run));
        run = end;
    }
    if (group.in_mpi) names.emplace_back("...");
    return join(names, " > ");
}

std::string what_text(const Group& group) {
    std::vector<std::string> parts{words_for(group.state).text, reason_of(group),
                                   place_text(group)};
    std::erase(parts, "");
    return in_ascii(join(parts, ": "));
}

std::string lines_of(const std::vector<Group>& groups) {
    size_t width = 0;
    for (const Group& group : groups) {
        if (const size_t own = who_text(group).size(); own <= kMaxAlignedWidth)
            width = std::max(width, own);
    }
    std::string text;
    for (const Group& group : groups)
        text += fmt::format("{:{}}  {}\n", who_text(group), std::max<size_t>(width, 1),
                            what_text(group));
    return text;
}

std::vector<std::string> notes_on(const Findings& findings) {
    std::vector<std::string> notes;
    if (!findings.silent.empty()) {
        const std::string nodes = compress_hostlist(findings.silent);
        notes.push_back(fmt::format(
            "No answer came from {0}. `sinfo -N -n '{0}'` shows what Slurm knows, and --timeout "
            "waits longer.",
            nodes));
        notes.insert(notes.end(), findings.errors.begin(), findings.errors.end());
    } else if (findings.launches.empty()) {
        notes.push_back(fmt::format("No rank or script of job {} runs there now.", findings.job));
    }
    std::set<Obstacle> obstacles;
    bool has_stopped = false;
    for (const LaunchStacks& launch : findings.launches) {
        for (const Group& group : launch.groups) {
            obstacles.insert(group.obstacle);
            has_stopped |= group.state == State::stopped;
        }
    }
    for (const Obstacle obstacle : obstacles) notes.emplace_back(words_for(obstacle).advice);
    if (has_stopped)
        notes.emplace_back("A stopped rank waits for SIGCONT, or for the debugger that holds it.");
    std::erase(notes, "");
    return notes;
}

Json group_json(const LaunchStacks& launch, const Group& group) {
    std::vector<std::string> frames(group.inside.rbegin(), group.inside.rend());
    frames.insert(frames.end(), group.place.rbegin(), group.place.rend());
    const std::string reason = reason_of(group);
    return {{"step", launch.step},
            {"ranks", group.ranks},
            {"unnumbered", group.unnumbered},
            {"nodes", group.nodes},
            {"state", words_for(group.state).json},
            {"reason", reason.empty() ? Json() : Json(reason)},
            {"frames", frames}};
}

}  // namespace

bool Findings::has_a_stack() const {
    return std::any_of(launches.begin(), launches.end(), [](const LaunchStacks& launch) {
        return std::any_of(launch.groups.begin(), launch.groups.end(),
                           [](const Group& group) { return !group.place.empty(); });
    });
}

std::string stacks_text(const Findings& findings) {
    std::vector<std::string> sections;
    for (const LaunchStacks& launch : findings.launches) {
        const bool one_of_several = findings.launches.size() > 1;
        sections.push_back(
            (one_of_several ? fmt::format("Step {}:\n", in_ascii(launch.step)) : "") +
            lines_of(launch.groups));
    }
    std::string notes;
    if (findings.job.find('_') != std::string::npos && !findings.launches.empty())
        notes = fmt::format("These are of the array's task {}.\n", in_ascii(findings.job));
    for (const std::string& note : notes_on(findings)) notes += in_ascii(note) + "\n";
    if (!notes.empty()) sections.push_back(notes);
    return join(sections, "\n");
}

std::string stacks_json(const Findings& findings) {
    Json groups = Json::array();
    for (const LaunchStacks& launch : findings.launches) {
        for (const Group& group : launch.groups) groups.push_back(group_json(launch, group));
    }
    return to_text({{"version", cli::kOutputVersion},
                    {"job", findings.job},
                    {"groups", groups},
                    {"silent_nodes", findings.silent},
                    {"notes", notes_on(findings)}});
}

}  // namespace berth::stacks
