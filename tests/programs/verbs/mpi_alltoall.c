// mpi_alltoall ROUNDS [FILE]: a plain MPI program in which every rank sends to every other.
//
// Rank 0 prints "ok ranks=N" once all have checked what they received. With FILE, all ranks then
// keep what they hold until that file exists.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static long content_of(int from, int to, long round) {
    return round << 40 | (long)from << 20 | to;
}

int main(int argc, char** argv) {
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 1;

    long outgoing[ranks];
    long incoming[ranks];
    int counts[ranks];
    int places[ranks];
    for (long round = 0; round < rounds; ++round) {
        for (int peer = 0; peer < ranks; ++peer) {
            outgoing[peer] = content_of(rank, peer, round);
            incoming[peer] = -1;
            counts[peer] = 1;
            places[peer] = peer;
        }
        // MPI_Alltoall would relay short blocks through a few peers.
        MPI_Alltoallv(outgoing, counts, places, MPI_LONG, incoming, counts, places, MPI_LONG,
                      MPI_COMM_WORLD);
        for (int peer = 0; peer < ranks; ++peer) {
            if (incoming[peer] == content_of(peer, rank, round)) continue;
            fprintf(stderr, "rank %d has the wrong block from rank %d\n", rank, peer);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("ok ranks=%d\n", ranks);
        fflush(stdout);
    }

    while (argc > 2 && access(argv[2], F_OK) != 0) sleep(1);
    MPI_Finalize();
    return 0;
}
