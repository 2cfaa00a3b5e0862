#include "cli/stacks/node_reader.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "cli/stacks/processes.hpp"
#include "cli/stacks/unwinder.hpp"
#include "common/fd.hpp"
#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::stacks {
namespace {

// A thread in uninterruptible sleep stops only once that ends, which may be never.
constexpr std::chrono::milliseconds kUninterruptibleTimeout{500};

// More than a node has cores for.
constexpr size_t kMaxThreadsSearched = 512;

struct ThreadStack {
    std::vector<Frame> frames;
    bool waits_for_thread = false;
};

// Stopping a thread can end its system call early, so that is the second choice.
Result<ThreadStack> read_thread(Unwinder& unwinder, pid_t tid, std::chrono::milliseconds timeout) {
    auto sample = sample_blocked(tid);
    Unwound unwound = sample ? unwinder.unwind(*sample) : Unwound{};
    if (!unwound.complete) {
        const bool in_deep_sleep = status_of(tid).value_or(ThreadStatus{}).state == 'D';
        auto whole = sample_by_stopping(tid, in_deep_sleep ? kUninterruptibleTimeout : timeout);
        if (!whole && unwound.frames.empty()) return pass_on(whole);
        if (whole) {
            unwound = unwinder.unwind(*whole);
            sample = std::move(whole);
        }
    }
    if (unwound.frames.empty()) return fail("elfutils found no frame");
    return ThreadStack{std::move(unwound.frames), sample->system_call == SYS_futex};
}

// The main thread's, unless that waits while another is in MPI.
Result<std::vector<Frame>> read_frames(const std::vector<pid_t>& threads, bool has_mpi,
                                       std::chrono::milliseconds timeout) {
    auto unwinder = Unwinder::open(threads[0]);
    if (!unwinder) return pass_on(unwinder);
    const auto first = read_thread(*unwinder, threads[0], timeout);
    if (!first) return pass_on(first);
    if (has_mpi && first->waits_for_thread && !call_of_mpi(first->frames)) {
        for (size_t i = 1; i < std::min(threads.size(), kMaxThreadsSearched); ++i) {
            const auto other = read_thread(*unwinder, threads[i], timeout);
            if (!other) continue;
            // MPI's own threads are in it from their start, with no frame of the program's.
            const auto is_own = [](const Frame& frame) { return frame.origin == Origin::program; };
            const auto& frames = other->frames;
            if (call_of_mpi(frames) && std::any_of(frames.begin(), frames.end(), is_own))
                return frames;
        }
    }
    return first->frames;
}

TraceRules rules_for(pid_t tid) {
    const Fd owners_only(
        ::open(fmt::format("/proc/{}/environ", tid).c_str(), O_RDONLY | O_CLOEXEC));
    const std::string scope = read_file("/proc/sys/kernel/yama/ptrace_scope", 16).value_or("");
    return {.dumpable = static_cast<bool>(owners_only),
            .yama_scope = parse_number<int>(trim(scope)).value_or(0),
            .traced = status_of(tid).value_or(ThreadStatus{}).tracer != 0};
}

// `tid` is a thread of the rank.
Stack failed_stack(const Error& error, pid_t tid) {
    const auto status = status_of(tid);
    if (!status) return {.state = State::exited};
    Stack stack{.state = status->state == 'T'   ? State::stopped
                         : status->state == 'D' ? State::uninterruptible
                                                : State::unreadable,
                .obstacle = Obstacle::timeout};
    if (error.code == EPERM || error.code == EACCES) {
        stack.obstacle = why_forbidden(rules_for(tid));
    } else if (error.code != ETIMEDOUT) {
        stack.obstacle = Obstacle::other;
        stack.detail = error.message;
    }
    return stack;
}

Stack read_stack(const Process& process, std::chrono::milliseconds timeout) {
    // A task has these names from its fork until its exec, as while it waits for its grant.
    if (process.name == "slurmstepd" || process.name == "berth-task") return {State::starting};
    const std::vector<pid_t> threads = live_threads(process.pid);
    if (threads.empty()) return {State::exited};
    const char before = status_of(threads[0]).value_or(ThreadStatus{}).state;
    auto frames = read_frames(threads, process.insides && process.insides->has_mpi, timeout);
    if (!frames) return failed_stack(frames.error(), threads[0]);
    const bool sleeps_on = status_of(threads[0]).value_or(ThreadStatus{}).state == before;
    return {before == 'T' || before == 't' ? State::stopped
            : before == 'D' && sleeps_on   ? State::uninterruptible
                                           : State::running,
            std::move(*frames)};
}

std::vector<Stack> read_stacks(const std::vector<Rank>& ranks, const ProcessTable& table,
                               const Children& children) {
    std::map<pid_t, const Process*> by_pid;
    for (const Process& process : table.processes) by_pid[process.pid] = &process;
    const auto results = children.run(ranks.size(), [&](size_t i) {
        const auto stalled = table.failures.find(ranks[i].pid);
        return encode(stalled != table.failures.end()
                          ? failed_stack(stalled->second, ranks[i].pid)
                          : read_stack(*by_pid.at(ranks[i].pid), children.timeout));
    });
    std::vector<Stack> stacks;
    for (size_t i = 0; i < ranks.size(); ++i) {
        const auto stack = results[i].and_then(decode<Stack>);
        stacks.push_back(stack ? *stack : failed_stack(stack.error(), ranks[i].pid));
    }
    return stacks;
}

}  // namespace

Obstacle why_forbidden(const TraceRules& rules) {
    if (!rules.dumpable) return Obstacle::not_dumpable;
    if (rules.yama_scope >= 3) return Obstacle::yama_never;
    if (rules.yama_scope == 2) return Obstacle::yama_admin;
    if (rules.traced) return Obstacle::traced;
    return rules.yama_scope == 1 ? Obstacle::yama_descendants : Obstacle::denied;
}

Result<> report_this_node(const std::vector<uint32_t>& jobs, const std::string& step,
                          std::chrono::seconds timeout) {
    const auto node = lookup(read_environment(), "SLURMD_NODENAME");
    if (!node) return fail("--on-node is for the step that `berth stacks` starts");
    // If stdout has gone, so has the reader.
    const auto beat = [&] { (void)write_all(STDOUT_FILENO, heartbeat_line(*node)); };
    beat();
    const Children children{timeout, beat};
    const ProcessTable table = read_processes(jobs, children);
    std::vector<Rank> ranks = find_ranks(table.processes, jobs, table.slurm_listed);
    std::erase_if(ranks, [&](const Rank& rank) {
        return !step.empty() && rank.source.role != Role::launched &&
               whole_step(rank.source.step) != step;
    });
    const std::vector<Stack> stacks = read_stacks(ranks, table, children);

    Report report;
    std::map<std::string, size_t> index_of;
    for (size_t i = 0; i < ranks.size(); ++i) {
        const auto [at, is_new] = index_of.try_emplace(encode(ranks[i].source), report.size());
        if (is_new) report.push_back({ranks[i].source});
        report[at->second].groups.push_back(group_of(stacks[i], ranks[i].number, *node));
    }
    for (Part& part : report) part.groups = merged(std::move(part.groups));
    return write_all(STDOUT_FILENO, report_lines(*node, report));
}

}  // namespace berth::stacks
