#include "cli/stacks/sample.hpp"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <future>

#include "cli/stacks/processes.hpp"
#include "common/file.hpp"
#include "common/text.hpp"

namespace berth::stacks {
namespace {

using Clock = std::chrono::steady_clock;

// Copying this takes well under a millisecond. Frames further out change seldom.
constexpr size_t kCopiedStackBytes = 256 << 10;

// As much as is mapped from `address` on.
size_t read_memory(pid_t tid, uint64_t address, void* bytes, size_t size) {
    const iovec local{bytes, size};
    const iovec remote{reinterpret_cast<void*>(address), size};
    return static_cast<size_t>(
        std::max<ssize_t>(0, ::process_vm_readv(tid, &local, 1, &remote, 1, 0)));
}

void copy_stack(Sample& sample) {
    std::string& stack = sample.stack;
    stack.resize(kCopiedStackBytes);
    stack.resize(
        read_memory(sample.tid, sample.registers[kStackPointer], stack.data(), stack.size()));
}

long long switches_of(pid_t tid) {
    return status_of(tid).value_or(ThreadStatus{}).switches;
}

// The stop is left unreaped, so that a signal that caused it is delivered even if this process
// dies.
Result<siginfo_t> await_stop(pid_t tid, const sigset_t& sigchld,
                             std::chrono::milliseconds timeout) {
    for (const auto deadline = Clock::now() + timeout;;) {
        siginfo_t event{};
        if (::waitid(P_PID, tid, &event, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) != 0)
            return fail_errno("cannot wait for it");
        if (event.si_pid != 0 && event.si_code == CLD_TRAPPED) return event;
        if (event.si_pid != 0) return tl::unexpected(Error{"it has ended", ESRCH});
        if (Clock::now() > deadline) return tl::unexpected(Error{"it does not stop", ETIMEDOUT});
        const timespec slice{0, 50'000'000};
        ::sigtimedwait(&sigchld, nullptr, &slice);
    }
}

Result<Sample> sample_stopped(pid_t tid) {
    user_regs_struct r{};
    iovec room{&r, sizeof r};
    if (::ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &room) != 0)
        return fail_errno("cannot read its registers");
    if (room.iov_len != sizeof r) return fail("it is not a 64-bit program");
    Sample sample{.tid = tid, .system_call = static_cast<long>(r.orig_rax)};
    int number = 0;
    for (const uint64_t value : {r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9,
                                 r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rip}) {
        sample.registers[number++] = value;
    }
    copy_stack(sample);
    return sample;
}

Result<Sample> trace(pid_t tid, const sigset_t& sigchld, std::chrono::milliseconds timeout) {
    if (::ptrace(PTRACE_SEIZE, tid, 0, 0) != 0 || ::ptrace(PTRACE_INTERRUPT, tid, 0, 0) != 0)
        return fail_errno("cannot trace it");
    const auto stop = await_stop(tid, sigchld, timeout);
    if (!stop) return pass_on(stop);
    auto sample = sample_stopped(tid);
    // Unless it stopped for this tracer, or was stopped already, a signal is on its way to it.
    const long signal = stop->si_status >> 8 == PTRACE_EVENT_STOP ? 0 : stop->si_status;
    ::ptrace(PTRACE_DETACH, tid, 0, signal);
    return sample;
}

}  // namespace

std::optional<uint64_t> Sample::word_at(uint64_t address) const {
    uint64_t word = 0;
    const uint64_t offset = address - registers.at(kStackPointer);
    if (offset < stack.size() && stack.size() - offset >= sizeof word) {
        std::memcpy(&word, &stack[offset], sizeof word);
    } else if (read_memory(tid, address, &word, sizeof word) != sizeof word) {
        return std::nullopt;
    }
    return word;
}

// The file has "running", "-1 SP PC", or a system call's number, six arguments, SP and PC.
Result<Sample> sample_blocked(pid_t tid) {
    const std::string path = fmt::format("/proc/{0}/task/{0}/syscall", tid);
    const long long switches = switches_of(tid);
    const auto line = read_file(path, 4096);
    if (!line) return pass_on(line);
    const auto words = split(*line, " \n");
    if (words.size() < 3) return fail("it is running");

    Sample sample{.tid = tid, .system_call = parse_number<long>(words[0]).value_or(-1)};
    constexpr std::array kFromLast{kProgramCounter, kStackPointer, 9, 8, 10, 1, 4, 5};
    for (size_t i = 0; i < kFromLast.size() && i + 1 < words.size(); ++i) {
        const std::string_view digits = words[words.size() - 1 - i].substr(std::strlen("0x"));
        sample.registers[kFromLast[i]] = parse_number<uint64_t>(digits, 16).value_or(0);
    }
    copy_stack(sample);
    if (read_file(path, 4096).value_or("") != *line || switches_of(tid) != switches)
        return fail("it ran while its stack was copied");
    return sample;
}

Result<Sample> sample_by_stopping(pid_t tid, std::chrono::milliseconds timeout) {
    sigset_t sigchld;
    sigemptyset(&sigchld);
    sigaddset(&sigchld, SIGCHLD);
    ::pthread_sigmask(SIG_BLOCK, &sigchld, nullptr);
    // A thread that has not stopped cannot be detached. It is let go when its tracer's thread ends.
    return std::async(std::launch::async, trace, tid, sigchld, timeout).get();
}

}  // namespace berth::stacks
