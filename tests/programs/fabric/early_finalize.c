// early_finalize FILE: of four ranks, the first two send to the others and finalize. Those stay in
// a receive from any source until FILE exists, and only then take what was sent.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { kMessages = 20, kEarlyTag = 0, kLateTag = 1 };

static int outlast(int rank, const char* release) {
    const int neighbour = rank ^ 1;
    int from = -1;
    MPI_Request late = MPI_REQUEST_NULL;
    MPI_Irecv(&from, 1, MPI_INT, MPI_ANY_SOURCE, kLateTag, MPI_COMM_WORLD, &late);
    for (int done = 0; access(release, F_OK) != 0; usleep(1000)) {
        MPI_Test(&late, &done, MPI_STATUS_IGNORE);
    }
    MPI_Send(&rank, 1, MPI_INT, neighbour, kLateTag, MPI_COMM_WORLD);
    MPI_Wait(&late, MPI_STATUS_IGNORE);
    int wrong = from != neighbour;
    for (int i = 0; i < kMessages; ++i) {
        int value = -1;
        MPI_Recv(&value, 1, MPI_INT, rank - 2, kEarlyTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        wrong += value != i;
    }
    return wrong;
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; rank < 2 && i < kMessages; ++i) {
        MPI_Send(&i, 1, MPI_INT, rank + 2, kEarlyTag, MPI_COMM_WORLD);
    }
    const int wrong = rank < 2 ? 0 : outlast(rank, argv[1]);
    MPI_Finalize();
    printf("rank %d finalized\n", rank);
    return wrong != 0;
}
