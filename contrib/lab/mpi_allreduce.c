// mpi_allreduce [FILE]: a plain MPI program that checks one Allreduce.
//
// Rank 0 prints "ok ranks=N sum=S". With FILE, all ranks then keep their endpoints open until
// that file exists.

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
    int rank = 0;
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    const long share = rank + 1;
    const long expected = (long)ranks * (ranks + 1) / 2;
    long sum = 0;
    MPI_Allreduce(&share, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (sum != expected) {
        fprintf(stderr, "rank %d of %d has the sum %ld, not %ld\n", rank, ranks, sum, expected);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        printf("ok ranks=%d sum=%ld\n", ranks, sum);
        fflush(stdout);
    }

    while (argc > 1 && access(argv[1], F_OK) != 0) usleep(50000);
    MPI_Finalize();
    return 0;
}
