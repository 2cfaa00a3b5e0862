// berth-keeper: the part of Berth that runs as root. The plugin starts one for each step on each
// node, as `berth-keeper step NAME`, and it hears slurmstepd on descriptor 3.
#include <fcntl.h>
#include <malloc.h>
#include <sys/stat.h>

#include <csignal>

#include "common/file.hpp"
#include "spank/keeper/facts.hpp"
#include "spank/keeper/keeper.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

Result<> keep_step() {
    auto first = receive_packet(kHelperFd);
    auto facts =
        first.and_then([](const Packet& packet) { return decode<spank::StepFacts>(packet.body); });
    if (!facts || facts->protocol != spank::kKeeperProtocol) {
        return fail("the plugin is of another release than berth-keeper");
    }
    StepCgroup cgroup = StepCgroup::leave(facts->job, facts->step);
    // It holds a socket for each task that waits.
    raise_descriptor_limit();
    // slurmstepd is exempt from the OOM killer. The agent, which holds users' data, must not be.
    warn_on_failure(
        write_all(Fd(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC)).get(), "0"),
        "berth-agent may be exempt from the OOM killer");

    const auto loop = Loop::create();
    if (!loop) return pass_on(loop);
    IoThread state(SitePolicy(facts->policy).in("").state_dir + " or its lock", kStateTimeout);
    Step step = study_step(std::move(*facts), state);
    step.exit_notice = first->fd.get();
    return Keeper(**loop, kHelperFd, std::move(step), state, std::move(cgroup)).run();
}

}  // namespace
}  // namespace berth::keeper

int main(int argc, char** argv) {
    using namespace berth;
    if (argc < 3) {
        // The exit code says it too.
        (void)write_all(STDERR_FILENO, "berth-keeper is started by Berth's Slurm plugin\n");
        return 2;
    }
    // The plugin of an earlier release has an epilog, for which there is nothing to do.
    if (std::string_view(argv[1]) != "step") return 0;
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGCHLD, SIG_DFL);
    ::umask(022);
    ::mallopt(M_ARENA_MAX, 1);  // Its threads take turns, so one heap does for all.
    ::openlog(kSyslogTag, 0, LOG_DAEMON);
    const auto done = keeper::keep_step();
    if (!done) keeper::log_line(LOG_ERR, fmt::format("step {}: {}", argv[2], done.error().message));
    keeper::flush_log();
    return done ? 0 : 1;
}
