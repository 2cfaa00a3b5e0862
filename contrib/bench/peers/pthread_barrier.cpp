// berth-bench's barrier test on pthread_barrier_wait between processes:
// pthread_barrier PROCESSES ITERATIONS. It prints the same JSON figure.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "contrib/bench/berth_bench.hpp"

int main(int argc, char** argv) {
    if (argc != 3) {
        fmt::print(stderr, "Usage: pthread_barrier PROCESSES ITERATIONS\n");
        return 2;
    }
    const int processes = std::stoi(argv[1]);
    void* shared = ::mmap(nullptr, sizeof(pthread_barrier_t), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    auto* barrier = static_cast<pthread_barrier_t*>(shared);
    pthread_barrierattr_t attributes;
    ::pthread_barrierattr_init(&attributes);
    ::pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    if (shared == MAP_FAILED || ::pthread_barrier_init(barrier, &attributes, processes) != 0) {
        fmt::print(stderr, "pthread_barrier: cannot make a barrier for {} processes\n", processes);
        return 1;
    }

    pid_t child = 1;
    for (int started = 1; started < processes && child > 0; ++started) child = ::fork();
    if (child < 0) {
        std::perror("pthread_barrier: fork");
        return 1;
    }
    if (child == 0) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const double seconds = berth::bench::median_seconds(std::stol(argv[2]), 10, [&](int64_t count) {
        for (; count > 0; --count) ::pthread_barrier_wait(barrier);
    });
    if (child == 0) return 0;
    while (::wait(nullptr) > 0) continue;
    fmt::print("{{{}}}\n", berth::bench::json_member({"median_us", "us", 1e6 * seconds}));
    return 0;
}
