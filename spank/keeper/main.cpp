// berth-keeper: the part of Berth that runs as root. The plugin starts one for each step on each
// node, and one when a job ends.
//
//     berth-keeper step NAME                 hears slurmstepd on descriptor 3
//     berth-keeper epilog JOB UID WORD...    holds descriptor 3 until it is done
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <syslog.h>

#include <csignal>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/ledger/ledger.hpp"
#include "spank/keeper/facts.hpp"
#include "spank/keeper/keeper.hpp"
#include "spank/keeper/leftovers.hpp"
#include "spank/keeper/warn.hpp"

namespace berth::keeper {
namespace {

Result<> keep_step() {
    StepCgroup cgroup = StepCgroup::leave();
    // It holds a socket for each task that waits.
    rlimit files{};
    ::getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
    // slurmstepd is exempt from the OOM killer. The agent, which holds users' data, must not be.
    warn_on_failure(
        write_all(Fd(::open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC)).get(), "0"),
        "berth-agent may be exempt from the OOM killer");

    auto facts = receive_packet(kHelperFd).and_then(
        [](const Packet& packet) { return decode<spank::StepFacts>(packet.body); });
    if (!facts || facts->protocol != spank::kKeeperProtocol) {
        return fail("the plugin is of another release than berth-keeper");
    }
    const auto loop = Loop::create();
    if (!loop) return pass_on(loop);
    return Keeper(**loop, kHelperFd, study_step(std::move(*facts)), std::move(cgroup)).run();
}

Result<> run_epilog(const std::vector<std::string>& words) {
    const auto uid = words.size() > 2 ? parse_number<uid_t>(words[2]) : std::nullopt;
    const auto job = parse_number<uint32_t>(words[1]);
    if (!uid || !job) return fail("the plugin is of another release than berth-keeper");
    // Nobody waits for it, and a state file may hang.
    ::alarm(2 * Ledger::kLockTimeout.count());
    const SitePolicy site({words.begin() + 3, words.end()});
    // A keeper that was killed has left its socket, and has not cleaned up. That takes no group.
    if (remove_claim_sockets(site.in("").state_dir, *job) > 0)
        remove_psm2_leftovers({*uid, 65534, {}});
    return end_job(site.in(""), *job);
}

}  // namespace
}  // namespace berth::keeper

int main(int argc, char** argv) {
    using namespace berth;
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() < 2) {
        // The exit code says it too.
        (void)write_all(STDERR_FILENO, "berth-keeper is started by Berth's Slurm plugin\n");
        return 2;
    }
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGCHLD, SIG_DFL);
    ::umask(022);
    ::openlog(kSyslogTag, 0, LOG_DAEMON);
    const auto done = words[0] == "epilog" ? keeper::run_epilog(words) : keeper::keep_step();
    if (done) return 0;
    ::syslog(LOG_ERR, "%s %s: %s", words[0].c_str(), words[1].c_str(),
             done.error().message.c_str());
    return 1;
}
