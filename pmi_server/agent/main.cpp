// berth-agent: started by berth-keeper, as the job's user, for each node of a step that is
// declared or has Berth's PMI.
#include <sys/prctl.h>

#include <csignal>

#include "common/file.hpp"
#include "common/subprocess.hpp"
#include "pmi_server/agent/agent.hpp"

int main(int argc, char** /*argv*/) {
    using namespace berth;
    // Slurm does not kill it with the step, so the user's debuggers must not take it over.
    ::prctl(PR_SET_DUMPABLE, 0);
    if (argc < 2) {
        // The exit code says it too.
        (void)write_all(STDERR_FILENO, "berth-agent is started by Berth's Slurm plugin\n");
        return 2;
    }
    std::signal(SIGPIPE, SIG_IGN);
    const auto loop = Loop::create();
    return loop && agent::Agent(**loop, Fd(kHelperFd)).run() ? 0 : 1;
}
