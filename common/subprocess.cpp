#include "common/subprocess.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <memory>

#include "common/fd.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
    std::vector<char*> pointers;
    pointers.reserve(texts.size() + 1);
    for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
    pointers.push_back(nullptr);
    return pointers;
}

std::vector<std::string> entries_of(const Environment& environment) {
    std::vector<std::string> entries;
    for (const auto& [name, value] : environment) entries.emplace_back(name + '=') += value;
    return entries;
}

class SpawnOptions {
  public:
    explicit SpawnOptions(const Command& command) {
        ::posix_spawn_file_actions_init(&actions_);
        ::posix_spawnattr_init(&attributes_);
        if (command.output >= 0)
            ::posix_spawn_file_actions_adddup2(&actions_, command.output, STDOUT_FILENO);
        if (command.errors >= 0)
            ::posix_spawn_file_actions_adddup2(&actions_, command.errors, STDERR_FILENO);
        if (!command.reset_signals) return;
        sigset_t none, all;
        sigemptyset(&none);
        sigfillset(&all);
        ::posix_spawnattr_setsigmask(&attributes_, &none);
        ::posix_spawnattr_setsigdefault(&attributes_, &all);
        ::posix_spawnattr_setflags(&attributes_, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    }
    SpawnOptions(const SpawnOptions&) = delete;
    ~SpawnOptions() {
        ::posix_spawnattr_destroy(&attributes_);
        ::posix_spawn_file_actions_destroy(&actions_);
    }

    const posix_spawn_file_actions_t* actions() const { return &actions_; }
    const posix_spawnattr_t* attributes() const { return &attributes_; }

  private:
    posix_spawn_file_actions_t actions_{};
    posix_spawnattr_t attributes_{};
};

// Raw calls, because glibc's would signal threads that a forked child does not have. Where Slurm
// runs without root, it is already that user.
bool become(const Identity& user) {
    if (::geteuid() == user.uid && ::getuid() == user.uid) return true;
    return ::syscall(SYS_setgroups, user.groups.size(), user.groups.data()) == 0 &&
           ::syscall(SYS_setresgid, user.gid, user.gid, user.gid) == 0 &&
           ::syscall(SYS_setresuid, user.uid, user.uid, user.uid) == 0;
}

void close_from(int first) {
    if (::syscall(SYS_close_range, first, ~0U, 0) == 0) return;
    for (long fd = first, end = ::sysconf(_SC_OPEN_MAX); fd < end; ++fd)
        ::close(static_cast<int>(fd));
}

// Runs between fork and exec, so it allocates nothing.
[[noreturn]] void exec_helper(const Helper& helper, char** argv, char** envp) {
    ::setsid();
    // No handler of the caller's may run here, where its memory may be shared.
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action {};
        if (::sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN) {
            std::signal(number, SIG_DFL);
        }
    }
    sigset_t none;
    sigemptyset(&none);
    ::sigprocmask(SIG_SETMASK, &none, nullptr);
    if (helper.mount_namespace >= 0 && ::setns(helper.mount_namespace, CLONE_NEWNS) != 0)
        ::_exit(127);
    const int channel = helper.fd >= 0 ? ::fcntl(helper.fd, F_DUPFD, kHelperFd + 1) : -1;
    const int null = ::open("/dev/null", O_RDWR);
    for (int fd = 0; fd < kHelperFd; ++fd) ::dup2(null, fd);
    ::dup2(channel >= 0 ? channel : 0, kHelperFd);
    close_from(kHelperFd + 1);
    if (::chdir("/") == 0 && (!helper.user || become(*helper.user))) ::execve(argv[0], argv, envp);
    ::_exit(127);
}

// As with vfork(), both children share the caller's memory until the second has called exec. That
// spares a large caller, such as slurmstepd, two copies of its page tables.
pid_t start_orphan(const std::function<void()>& exec) {
    constexpr int kFlags = CLONE_VM | CLONE_VFORK | SIGCHLD;
    struct Launch {
        const std::function<void()>* exec;
        alignas(64) std::array<char, 64 << 10> first_stack, second_stack;
    };
    const auto launch = std::make_unique_for_overwrite<Launch>();
    launch->exec = &exec;
    const auto first = [](void* shared) {
        const auto second = [](void* same) {
            (*static_cast<Launch*>(same)->exec)();
            return 0;
        };
        ::clone(second, static_cast<Launch*>(shared)->second_stack.end(), kFlags, shared);
        return 0;
    };
    sigset_t all, before;
    sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t child = ::clone(first, launch->first_stack.end(), kFlags, launch.get());
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (child > 0) TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
    return child;
}

}  // namespace

Result<pid_t> start_helper(const Helper& helper) {
    const std::vector<std::string> variables = entries_of(helper.environment);
    std::vector<char*> argv = pointers_to(helper.argv);
    std::vector<char*> envp = pointers_to(variables);
    const auto exec = [&] { exec_helper(helper, argv.data(), envp.data()); };
    if (helper.detached && helper.user)
        return fail("a user's process must not share root's memory");
    const pid_t child = helper.detached ? start_orphan(exec) : ::fork();
    if (child < 0) return fail_errno("cannot start {}", helper.argv[0]);
    if (child == 0) exec();
    return child;
}

bool is_runnable(const std::string& file) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(file, ignored) && ::access(file.c_str(), X_OK) == 0;
}

std::string find_program(const std::string& command, std::string_view path,
                         const std::string& folder) {
    const std::filesystem::path base = folder;
    if (command.find('/') != std::string::npos) return base / command;
    for (const std::string_view entry : split(path, ":")) {
        std::string program = base / entry / command;
        if (is_runnable(program)) return program;
    }
    return base / command;
}

Result<pid_t> start_command(const Command& command) {
    const std::vector<std::string> variables =
        entries_of(command.environment.value_or(Environment()));
    const SpawnOptions options(command);
    pid_t child = 0;
    const int code = ::posix_spawnp(&child, command.program.c_str(), options.actions(),
                                    options.attributes(), pointers_to(command.argv).data(),
                                    command.environment ? pointers_to(variables).data() : environ);
    if (code != 0) return fail_code(code);
    return child;
}

Result<std::string> run_helper(Helper helper, std::chrono::seconds timeout, size_t limit) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot make a pipe");
    const Fd ours(ends[0]);
    Fd theirs(ends[1]);
    helper.fd = theirs.get();
    const auto child = start_helper(helper);
    if (!child) return pass_on(child);
    theirs.reset();

    const auto deadline = Clock::now() + timeout;
    std::string output;
    std::array<char, 16384> block;
    while (output.size() <= limit && await_readable(ours.get(), deadline)) {
        const ssize_t got = TEMP_FAILURE_RETRY(::read(ours.get(), block.data(), block.size()));
        if (got <= 0) {
            reap(*child, std::chrono::seconds(1));
            return output;
        }
        output.append(block.data(), static_cast<size_t>(got));
    }
    reap(*child, {});
    if (output.size() > limit) return fail("{} wrote more than {} bytes", helper.argv[0], limit);
    return tl::unexpected(Error{
        fmt::format("{} did not finish within {} s", helper.argv[0], timeout.count()), ETIMEDOUT});
}

Result<pid_t> start_copy(const std::function<int()>& work) {
    const pid_t child = ::fork();
    if (child < 0) return fail_errno("cannot start a process");
    if (child == 0) ::_exit(work());
    return child;
}

void run_as(const Identity& user, std::chrono::seconds timeout, const std::function<void()>& work,
            const std::function<void()>& prepare) {
    const auto child = start_copy([&] {
        if (prepare) prepare();
        if (become(user)) work();
        return 0;
    });
    if (child) reap(*child, timeout);
}

void reap(pid_t child, std::chrono::milliseconds timeout) {
    // Before Linux 5.3 there is none, and each pause runs its full length.
    const Fd ended(static_cast<int>(::syscall(SYS_pidfd_open, child, 0)));
    const auto ends_within = [&](std::chrono::milliseconds time) {
        const auto deadline = Clock::now() + time;
        for (std::chrono::milliseconds pause(1); ::waitpid(child, nullptr, WNOHANG) == 0;) {
            if (Clock::now() >= deadline) return false;
            await_readable(ended.get(), Clock::now() + pause);
            pause = std::min(2 * pause, std::chrono::milliseconds(20));
        }
        return true;
    };
    if (ends_within(timeout)) return;
    ::kill(child, SIGKILL);
    ends_within(std::chrono::seconds(1));  // One that is stuck in a driver is left to init.
}

bool await_readable(int fd, Clock::time_point deadline) {
    for (pollfd watched{fd, POLLIN, 0};;) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
        const int ready = ::poll(&watched, 1, static_cast<int>(std::max<long>(0, left.count())));
        if (ready >= 0 || errno != EINTR) return ready > 0;
    }
}

}  // namespace berth
