// Spawns one rank of itself, and prints how many milliseconds MPI_Comm_spawn took.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        const double start = MPI_Wtime();
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
        printf("spawned in %f ms\n", 1000 * (MPI_Wtime() - start));
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
