// An MPI program for the PMI tests. Its first argument is what to do, and rank 0 prints the result.
//
//   hello                       ok ranks=N nodes=N universe=N apps=SUM-OF-APPNUMS
//   spawn HOST COUNT [COUNT]    spawns itself, as two programs if given two counts
//   other PROGRAM               spawns one rank of that program
//   respawn HOST COUNT TIMES    spawns and disconnects again and again
//   accept, connect             meet through a published name
//   session                     makes a communicator from a session's process set
//   window                      each rank puts its number into the next one's window
//   abort                       the last rank calls MPI_Abort with 42
//   crash                       the last rank is killed while the rest wait for it
#include <mpi.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;

static int number(const char* word) {
    return (int)strtol(word, NULL, 10);
}

static int attribute(int key) {
    int *value = NULL, found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    return found ? *value : -1;
}

static int sum(int own, MPI_Comm comm) {
    int total = 0;
    MPI_Allreduce(&own, &total, 1, MPI_INT, MPI_SUM, comm);
    return total;
}

static int count_nodes(void) {
    MPI_Comm node;
    int local = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local);
    MPI_Comm_free(&node);
    return sum(local == 0, MPI_COMM_WORLD);
}

static void hello(void) {
    const int ranks = sum(1, MPI_COMM_WORLD), nodes = count_nodes();
    const int apps = sum(attribute(MPI_APPNUM), MPI_COMM_WORLD);
    if (rank == 0)
        printf("ok ranks=%d nodes=%d universe=%d apps=%d\n", ranks, nodes,
               attribute(MPI_UNIVERSE_SIZE), apps);
}

static void window(void) {
    int received = -1;
    MPI_Win handle;
    MPI_Win_create(&received, sizeof received, sizeof received, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &handle);
    MPI_Win_fence(0, handle);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, handle);
    MPI_Win_fence(0, handle);
    const int right = sum(received == (rank + size - 1) % size, MPI_COMM_WORLD);
    if (rank == 0) printf("ok ranks=%d\n", right);
    MPI_Win_free(&handle);
}

// Over an intercommunicator, each side gets the other's sum.
static void talk(const char* role, MPI_Comm other) {
    const int others = sum(1, other);
    if (rank == 0) printf("%s ranks=%d others=%d\n", role, size, others);
    fflush(stdout);
    MPI_Comm_disconnect(&other);
}

static void spawn(char* program, const char* host, int count, int second_count) {
    char* programs[] = {program, program};
    char *first[] = {"first", ":", "two words", NULL},
         *second[] = {"second", ":", "two words", NULL};
    char** arguments[] = {first, second};
    const int counts[] = {count, second_count};
    MPI_Info info;
    MPI_Info_create(&info);
    if (strcmp(host, "any") != 0) MPI_Info_set(info, "host", host);
    const MPI_Info infos[] = {info, info};
    MPI_Comm children;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    const int status = second_count > 0
                           ? MPI_Comm_spawn_multiple(2, programs, arguments, counts, infos, 0,
                                                     MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE)
                           : MPI_Comm_spawn(program, first, count, info, 0, MPI_COMM_WORLD,
                                            &children, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    if (status == MPI_SUCCESS) {
        talk("parent", children);
    } else {
        puts("spawn failed");
    }
}

static void meet(int accepts) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other;
    if (rank == 0 && accepts) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("berth-test", MPI_INFO_NULL, port);
        puts("published");
        fflush(stdout);
    } else if (rank == 0) {
        MPI_Lookup_name("berth-test", MPI_INFO_NULL, port);
    }
    (accepts ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    talk(accepts ? "accepted" : "connected", other);
    if (rank == 0 && accepts) MPI_Unpublish_name("berth-test", MPI_INFO_NULL, port);
}

static int session(void) {
#ifdef MPI_SESSION_NULL
    MPI_Session handle;
    MPI_Group group;
    MPI_Comm comm;
    int sets = 0;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &handle);
    MPI_Session_get_num_psets(handle, MPI_INFO_NULL, &sets);
    MPI_Group_from_session_pset(handle, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "berth-test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    const int ranks = sum(1, comm);
    if (rank == 0 && sets >= 2) printf("ok ranks=%d\n", ranks);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&handle);
#else
    return 1;
#endif
}

// Over UCX's TCP transport, MPI_Finalize in MPICH 4.0 needs an acknowledgement from each peer that
// the rank has sent to, and stops giving them once it has its own. So it hangs, under its own
// mpiexec too, unless every rank needs one from every other and nobody gets one early. Ranks on
// several nodes therefore all write to each other, and then pass a PMI barrier. docs/pmi.md says
// so.
static void barrier_outside_mpi(void) {
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40100000
    if (count_nodes() == 1) return;
    for (int distance = 1, word = 0; distance < size; ++distance) {
        MPI_Sendrecv_replace(&word, 1, MPI_INT, (rank + distance) % size, 0,
                             (rank + size - distance) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    const char request[] = "cmd=barrier_in\n";
    struct pollfd server = {.fd = number(getenv("PMI_FD")), .events = POLLIN};
    // Until all are in the first, a rank's last messages may still need it to call MPI.
    for (int round = 0, found = 0; round < 2; ++round) {
        if (write(server.fd, request, strlen(request)) < 0) abort();
        while (round == 0 && poll(&server, 1, 1) == 0)
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        for (char letter = 0; letter != '\n';) {
            if (read(server.fd, &letter, 1) != 1) abort();
        }
    }
#endif
}

int main(int argc, char** argv) {
    const char* mode = argc > 1 ? argv[1] : "hello";
    if (strcmp(mode, "session") == 0) return session();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        printf("child %d app=%d on %s: %s|%s|%s\n", rank, attribute(MPI_APPNUM),
               getenv("SLURMD_NODENAME"), argv[1], argv[2], argv[3]);
        talk("children", parent);
    } else if (strcmp(mode, "spawn") == 0) {
        spawn(argv[0], argv[2], number(argv[3]), argc > 4 ? number(argv[4]) : 0);
    } else if (strcmp(mode, "other") == 0) {
        spawn(argv[2], "any", 1, 0);
    } else if (strcmp(mode, "respawn") == 0) {
        for (int i = 0; i < number(argv[4]); ++i) spawn(argv[0], argv[2], number(argv[3]), 0);
    } else if (strcmp(mode, "accept") == 0 || strcmp(mode, "connect") == 0) {
        meet(mode[0] == 'a');
    } else if (strcmp(mode, "window") == 0) {
        window();
    } else {
        if (rank == size - 1 && strcmp(mode, "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 42);
        if (rank == size - 1 && strcmp(mode, "crash") == 0) raise(SIGKILL);
        hello();
    }
    barrier_outside_mpi();
    return MPI_Finalize();
}
