// Starting helper programs, safely even from a threaded process, and never through a shell.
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
    bool detached = false;  // It is nobody's child, and the pid returned means nothing.
};

// The helper gets a session of its own. If it cannot be run, it exits with 127.
Result<pid_t> start_helper(const Helper& helper);

// What the helper writes to kHelperFd. It is killed if it takes longer than `patience`.
Result<std::string> run_helper(Helper helper, std::chrono::seconds patience, size_t limit);

// Calls `work` in a child that has become `user`. For callers with one thread.
void run_as(const Identity& user, std::chrono::seconds patience, const std::function<void()>& work);

// Reaps `child`, after killing it if it outlasts `patience`.
void reap(pid_t child, std::chrono::milliseconds patience);

// Whether `fd` became readable before `deadline`.
bool await_readable(int fd, std::chrono::steady_clock::time_point deadline);

}  // namespace berth
