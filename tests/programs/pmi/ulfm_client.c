// The last rank is killed. The others shrink the world with ULFM, and the first of them prints
// "ok ranks=N" for what is left.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

// Open MPI's extensions need mpi.h first.
#include <mpi-ext.h>

int main(int argc, char** argv) {
    int rank = 0, size = 0, one = 1, survivors = 0, error_class = MPI_SUCCESS;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPIX_Comm_agree(MPI_COMM_WORLD, &one);
    if (rank == size - 1) raise(SIGKILL);

    MPI_Error_class(MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                    &error_class);
    MPI_Comm rest;
    MPIX_Comm_shrink(MPI_COMM_WORLD, &rest);
    const int noticed = error_class == MPIX_ERR_PROC_FAILED;
    MPI_Allreduce(&noticed, &survivors, 1, MPI_INT, MPI_SUM, rest);
    if (rank == 0) printf("ok ranks=%d\n", survivors);
    fflush(stdout);
    return MPI_Finalize();
}
