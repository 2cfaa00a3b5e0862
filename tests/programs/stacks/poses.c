// poses POSE...: a program without MPI. Task N of a step takes the Nth pose, or the last, and holds
// it until SIGUSR1. It prints "ready RANK NODE PID" before, and "done RANK" after.
//
//   wait      in pause()                      spin     on a CPU
//   exit      leaves at once                  hide     is not dumpable
//   deep      waits 2,000 calls down          wide     waits below a frame of 2 MiB
//   odd       waits in a function whose name has control characters
//   thread    waits in a second thread, and the main one has exited
//   vfork     is in uninterruptible sleep until its child, whose pid it prints, gets the signal
//   count     spins and counts SIGRTMIN, and prints "counted N" at the end
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int rank;
static volatile sig_atomic_t released, counted;

static void release(int signal) {
    released = signal;
}

static void count(int signal) {
    (void)signal;
    ++counted;
}

static void announce(void) {
    dprintf(STDOUT_FILENO, "ready %d %s %d\n", rank, getenv("SLURMD_NODENAME"), getpid());
}

static void wait_here(void) {
    announce();
    while (!released) pause();
}

static void spin_here(void) {
    announce();
    while (!released) continue;
}

static void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    if (depth == 0) wait_here();
}

static void hold_an_array(void) {
    volatile char array[2 << 20];
    array[0] = 0;
    wait_here();
    (void)array[0];
}

static void oddly_named(void) __asm__("\"odd\033[2J\r%s{}\xff\"");
static void oddly_named(void) {
    wait_here();
}

static void* outlive_main(void* main_thread) {
    pthread_join(*(pthread_t*)main_thread, NULL);
    wait_here();
    exit(0);
}

static void sleep_deeply(void) {
    if (vfork() != 0) return;  // NOLINT(bugprone-*): the parent's sleep is what is wanted.
    wait_here();
    _exit(0);
}

int main(int argc, char** argv) {
    const char* number = getenv("SLURM_PROCID");
    if (number == NULL || argc < 2) return 2;
    rank = (int)strtol(number, NULL, 10);
    const char* pose = argv[rank + 1 < argc ? rank + 1 : argc - 1];
    signal(SIGUSR1, release);
    signal(SIGRTMIN, count);
    if (strcmp(pose, "hide") == 0) prctl(PR_SET_DUMPABLE, 0);

    if (strcmp(pose, "exit") == 0) {
        announce();
    } else if (strcmp(pose, "spin") == 0 || strcmp(pose, "count") == 0) {
        spin_here();
    } else if (strcmp(pose, "deep") == 0) {
        descend(2000);
    } else if (strcmp(pose, "wide") == 0) {
        hold_an_array();
    } else if (strcmp(pose, "odd") == 0) {
        oddly_named();
    } else if (strcmp(pose, "vfork") == 0) {
        sleep_deeply();
    } else if (strcmp(pose, "thread") == 0) {
        static pthread_t self, other;
        self = pthread_self();
        pthread_create(&other, NULL, outlive_main, &self);
        pthread_exit(NULL);
    } else {
        wait_here();
    }
    if (strcmp(pose, "count") == 0) printf("counted %d\n", counted);
    printf("done %d\n", rank);
    return 0;
}
