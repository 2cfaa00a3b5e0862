// late_rank RANK [thread|hide]: an MPI program that keeps one rank from its first barrier, until
// that rank gets SIGUSR1. With `thread`, a second thread calls MPI while the first waits for it.
// With `hide`, the late rank is not dumpable.
//
// Each rank prints "ready RANK NODE PID" on its way. At the end rank 0 prints "ok ranks=N".
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int rank, size;
static volatile sig_atomic_t released;

static void release(int signal) {
    released = signal;
}

__attribute__((noinline)) void read_the_mesh(void) {
    while (!released) pause();
}

static void* meet(void* unused) {
    MPI_Barrier(MPI_COMM_WORLD);
    return unused;
}

int main(int argc, char** argv) {
    const char* mode = argc > 2 ? argv[2] : "";
    const int in_thread = strcmp(mode, "thread") == 0;
    int provided = 0;
    MPI_Init_thread(&argc, &argv, in_thread ? MPI_THREAD_SERIALIZED : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int late = argc > 1 && rank == strtol(argv[1], NULL, 10);
    if (late && strcmp(mode, "hide") == 0) prctl(PR_SET_DUMPABLE, 0);

    char node[256] = "";
    gethostname(node, sizeof node - 1);
    signal(SIGUSR1, release);
    printf("ready %d %s %d\n", rank, node, getpid());
    fflush(stdout);
    if (late) read_the_mesh();
    if (in_thread) {
        pthread_t thread;
        pthread_create(&thread, NULL, meet, NULL);
        pthread_join(thread, NULL);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
    }

    int ranks = 1;
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("ok ranks=%d\n", ranks);
    MPI_Finalize();
    return ranks != size;
}
