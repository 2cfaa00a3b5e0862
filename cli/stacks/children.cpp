#include "cli/stacks/children.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "common/codec.hpp"
#include "common/fd.hpp"
#include "common/file.hpp"
#include "common/subprocess.hpp"

namespace berth::stacks {
namespace {

using Clock = std::chrono::steady_clock;

// Few at once, since they live on the job's memory. One that has taken this long is probably
// waiting and not working, so another starts beside it.
constexpr long kAtOnce = 4;
constexpr std::chrono::milliseconds kProbablyWaiting{250};

struct Child {
    size_t index = 0;
    pid_t pid = 0;
    Fd pipe;
    Clock::time_point started;
    std::string output;
};

// One that is stuck in a driver must not hold the step's output open, nor leave a core file.
void cut_loose(pid_t parent) {
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) ::_exit(1);
    const int null = ::open("/dev/null", O_RDWR);
    for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(null, fd);
    const rlimit none{};
    ::setrlimit(RLIMIT_CORE, &none);
}

Result<Child> start_child(size_t index, const std::function<std::string(size_t)>& work) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot make a pipe");
    Fd ours(ends[0]);
    const Fd theirs(ends[1]);
    const pid_t parent = ::getpid();
    const auto pid = start_copy([&] {
        cut_loose(parent);
        return write_all(theirs.get(), encode(work(index))) ? 0 : 1;
    });
    if (!pid) return pass_on(pid);
    return Child{index, *pid, std::move(ours), Clock::now()};
}

// False at the end of its output.
bool read_more(Child& child) {
    std::array<char, 16384> block;
    const ssize_t got = TEMP_FAILURE_RETRY(::read(child.pipe.get(), block.data(), block.size()));
    if (got > 0) child.output.append(block.data(), static_cast<size_t>(got));
    return got > 0;
}

Result<std::string> result_of(const Child& ended) {
    TEMP_FAILURE_RETRY(::waitpid(ended.pid, nullptr, 0));
    auto result = decode<std::string>(ended.output);
    if (!result) return fail("the process that read it died");
    return result;
}

}  // namespace

std::vector<Result<std::string>> Children::run(
    size_t count, const std::function<std::string(size_t)>& work) const {
    std::vector<Result<std::string>> results(count);
    std::vector<Child> running;
    auto last_beat = Clock::now();
    const auto is_young = [](const Child& child) {
        return Clock::now() - child.started < kProbablyWaiting;
    };
    for (size_t next = 0; next < count || !running.empty();) {
        for (; next < count && std::count_if(running.begin(), running.end(), is_young) < kAtOnce;
             ++next) {
            if (auto child = start_child(next, work)) {
                running.push_back(std::move(*child));
            } else {
                results[next] = pass_on(child);
            }
        }
        std::vector<pollfd> watched;
        watched.reserve(running.size());
        for (const Child& child : running) watched.push_back({child.pipe.get(), POLLIN, 0});
        ::poll(watched.data(), watched.size(), kProbablyWaiting.count());
        for (size_t i = 0; i < running.size(); ++i) {
            Child& child = running[i];
            if (watched[i].revents != 0) {
                if (read_more(child)) continue;
                results[child.index] = result_of(child);
                child.pipe.reset();
            } else if (Clock::now() - child.started > timeout) {
                ::kill(child.pid, SIGKILL);  // It may not die soon, so init will reap it.
                results[child.index] = tl::unexpected(Error{"it took too long", ETIMEDOUT});
                child.pipe.reset();
            }
        }
        std::erase_if(running, [](const Child& child) { return !child.pipe; });
        if (heartbeat && Clock::now() - last_beat >= std::chrono::seconds(1)) {
            heartbeat();
            last_beat = Clock::now();
        }
    }
    return results;
}

}  // namespace berth::stacks
