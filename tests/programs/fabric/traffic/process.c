// Messages that are under way while their rank does what programs do beside MPI.
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "traffic.h"

static void exchange_around(void (*action)(void)) {
    for (int i = 0; i < COUNT(kKinds); ++i) {
        struct send send = start_send(kKinds[i], i, to, 40, WORLD);
        action();
        expect(kKinds[i], i, from, 40, WORLD);
        finish_sends(&send, 1);
    }
}

// The child runs the exit handlers, and none of them may close what it shares with its parent.
static void fork_and_exit(void) {
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) exit(0);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void forks(void) {
    exchange_around(fork_and_exit);
}

static volatile sig_atomic_t has_ticked;

static void tick(int signal) {
    (void)signal;
    has_ticked = 1;
}

static void await_tick(void) {
    for (has_ticked = 0; !has_ticked;) usleep(100);
}

// As from a profiler's timer. Without SA_RESTART, each fails the system call that it interrupts.
void signals(void) {
    const struct sigaction action = {.sa_handler = tick};
    sigaction(SIGALRM, &action, NULL);
    const struct timeval period = {.tv_usec = scaled(500, 10000)};
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
    exchange_around(await_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}
