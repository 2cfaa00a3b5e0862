// traffic [--small] [--hold=FILE] [SECTION...]: an MPI program that checks every byte that it
// moves.
//
// It needs two ranks or more, and runs every section unless some are named. --small sends fewer
// and shorter messages, for an emulated machine. Rank 0 prints "ok SECTION" after each section, and
// "ok ranks=N" at the end. The first wrong result aborts the job. With --hold, rank 0 prints
// "holding" after the last section, and no rank finalizes until the file exists.
//
// Most sections run twice: between neighbours, which mostly share a node, and between ranks half
// the job apart, which mostly do not.
#include "traffic.h"

int rank, ranks, small, thread_level, to, from;
const char* section = "start";

static const struct {
    const char* name;
    void (*run)(void);
    int has_partners;
} kSections[] = {
    {"sizes", sizes, 1},
    {"wildcards", wildcards, 0},
    {"order", order, 1},
    {"probes", probes, 1},
    {"cancels", cancels, 1},
    {"synchronous", synchronous, 1},
    {"truncation", truncation, 1},
    {"datatypes", datatypes, 1},
    {"flood", flood, 1},
    {"persistent", persistent, 1},
    {"forks", forks, 1},
    {"signals", signals, 1},
    {"collectives", collectives, 0},
    {"threads", threads, 1},
    {"operators", operators, 1},
    {"created-window", created_window, 1},
    {"allocated-window", allocated_window, 1},
    {"dynamic-window", dynamic_window, 1},
    {"shared-window", shared_window, 0},
    {"created-swap", created_swap, 0},
    {"allocated-swap", allocated_swap, 0},
};

static void run_section(int index, int distance) {
    section = kSections[index].name;
    to = (rank + distance) % ranks;
    from = (rank + ranks - distance) % ranks;
    kSections[index].run();
    MPI_Barrier(WORLD);
}

static void hold_until(const char* file) {
    if (rank == 0) puts("holding");
    fflush(stdout);
    // The last barrier may still need this rank to call MPI.
    for (int found = 0; access(file, F_OK) != 0; usleep(20000)) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char** argv) {
    const char* hold = NULL;
    int word = 1;
    for (; word < argc; ++word) {
        if (strcmp(argv[word], "--small") == 0) {
            small = 1;
        } else if (strncmp(argv[word], "--hold=", strlen("--hold=")) == 0) {
            hold = argv[word] + strlen("--hold=");
        } else {
            break;
        }
    }
    int chosen[COUNT(kSections)], wanted_level = MPI_THREAD_SINGLE;
    for (int i = 0; i < COUNT(kSections); ++i) chosen[i] = word == argc;
    for (; word < argc; ++word) {
        int i = 0;
        while (i < COUNT(kSections) && strcmp(argv[word], kSections[i].name) != 0) ++i;
        if (i == COUNT(kSections)) {
            fprintf(stderr, "traffic: there is no section %s\n", argv[word]);
            return 2;
        }
        chosen[i] = 1;
    }
    // An MPI takes other paths when it has no threads to fear, so ask only if they will run.
    for (int i = 0; i < COUNT(kSections); ++i) {
        if (chosen[i] && kSections[i].run == threads) wanted_level = MPI_THREAD_MULTIPLE;
    }

    MPI_Init_thread(&argc, &argv, wanted_level, &thread_level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks >= 2);
    for (int i = 0; i < COUNT(kSections); ++i) {
        if (!chosen[i]) continue;
        run_section(i, 1);
        if (kSections[i].has_partners && ranks >= 4) run_section(i, ranks / 2);
        if (rank == 0) printf("ok %s\n", section);
        fflush(stdout);
    }
    if (hold) hold_until(hold);
    MPI_Finalize();
    if (rank == 0) printf("ok ranks=%d\n", ranks);
    return 0;
}
