// The one way to start a process: safe even from a threaded process, and never through a shell.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/environment.hpp"
#include "common/result.hpp"

namespace berth {

struct Identity {
    uid_t uid = 0;
    gid_t gid = 0;
    std::vector<gid_t> groups;
};

// The program finds its socket or pipe here.
inline constexpr int kHelperFd = 3;

struct Helper {
    std::vector<std::string> argv;  // The first is the program's path.
    Environment environment;
    int fd = -1;  // Becomes kHelperFd. The standard three are /dev/null, and all others are closed.
    std::optional<Identity> user;
    int mount_namespace = -1;  // A descriptor of one for it to enter.
    bool detached = false;     // It is nobody's child, has no `user`, and its pid is not returned.
};

// The helper gets a session of its own. If it cannot be run, it exits with 127.
Result<pid_t> start_helper(const Helper& helper);

// A program that works on the caller's behalf. It shares the caller's session, folder, standard
// streams and every descriptor that stays open on exec.
struct Command {
    std::string program;  // Looked for in PATH unless it has a slash.
    std::vector<std::string> argv;
    std::optional<Environment> environment;  // By default, the caller's.
    int output = -1;                         // Replaces its standard output.
    int errors = -1;                         // Replaces its standard error.
    bool reset_signals = false;  // None is blocked or ignored, whatever the caller does with them.
};

// Whether it is a regular file that this process may execute.
bool is_runnable(const std::string& file);

// The file that a shell in `folder` would run for `command`, with `path` as its PATH. One that is
// not on the path is taken to be in the folder, where Slurm looks too. It may not exist.
std::string find_program(const std::string& command, std::string_view path,
                         const std::string& folder = "");

// Fails, with the system's reason alone, if it cannot be run. The caller reaps it.
Result<pid_t> start_command(const Command& command);

// What the helper writes to kHelperFd. It is killed if it takes longer than `timeout`.
Result<std::string> run_helper(Helper helper, std::chrono::seconds timeout, size_t limit);

// Calls `work` in a copy of this process, which exits with what it returns. For callers with one
// thread. The caller reaps it.
Result<pid_t> start_copy(const std::function<int()>& work);

// Calls `work` in a child that has called `prepare` and then become `user`. Neither may need a lock
// that another thread of the caller's can hold, but for that of the heap.
void run_as(const Identity& user, std::chrono::seconds timeout, const std::function<void()>& work,
            const std::function<void()>& prepare = {});

// Reaps `child`, after killing it if it outlasts `timeout`.
void reap(pid_t child, std::chrono::milliseconds timeout);

// Whether `fd` became readable before `deadline`.
bool await_readable(int fd, std::chrono::steady_clock::time_point deadline);

}  // namespace berth
