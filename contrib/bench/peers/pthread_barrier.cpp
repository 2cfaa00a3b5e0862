// berth-bench's barrier test on pthread_barrier_wait between processes:
// pthread_barrier PROCESSES ITERATIONS [bound]. It prints the same JSON figure. With `bound`, the
// processes are dealt out to the CPUs, as Berth does with ranks.
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/affinity.hpp"
#include "contrib/bench/berth_bench.hpp"

int main(int argc, char** argv) {
    if (argc < 3) {
        fmt::print(stderr, "Usage: pthread_barrier PROCESSES ITERATIONS [bound]\n");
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
    int number = 0;
    while (number + 1 < processes && (child = ::fork()) > 0) ++number;
    if (child < 0) {
        std::perror("pthread_barrier: fork");
        return 1;
    }
    if (child == 0) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const std::vector<int> cpus = berth::own_cpus();
    if (argc > 3 && !berth::bind_to({cpus[number % cpus.size()]})) std::abort();
    const double seconds = berth::bench::median_seconds(std::stol(argv[2]), 10, [&](int64_t count) {
        for (; count > 0; --count) ::pthread_barrier_wait(barrier);
    });
    if (child == 0) return 0;
    while (::wait(nullptr) > 0) continue;
    fmt::print("{{{}}}\n", berth::bench::json_member({"median_us", "us", 1e6 * seconds}));
    return 0;
}
