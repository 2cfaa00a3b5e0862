/* Uses MPI and libberth in one process: beside_mpi ORDER. ORDER is four letters, which start MPI
 * (M) and libberth (B) and end them (m, b). Rank 0 prints what became of the endpoint. */
#include <berth.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static berth_job* job;
static berth_endpoint* endpoint;
static int mpi_running;

static void require(int holds, const char* what) {
    if (holds) return;
    fprintf(stderr, "FAILED %s (last error: %s)\n", what, berth_last_error()->message);
    exit(EXIT_FAILURE);
}

static void start_berth(void) {
    require(berth_init(&job) == BERTH_OK, "berth_init");
    const berth_status status = berth_endpoint_open(job, &endpoint);
    if (berth_rank(job) != 0) return;
    printf("%s: %s\n", berth_status_name(status),
           endpoint ? berth_transports(endpoint) : berth_last_error()->message);
}

static void use_what_is_running(void) {
    if (endpoint != NULL) {
        const int rank = berth_rank(job);
        const int size = berth_size(job);
        int heard = -1;
        berth_request* send;
        require(
            berth_isend(endpoint, (rank + 1) % size, 0, &rank, sizeof rank, &send) == BERTH_OK &&
                berth_recv(endpoint, BERTH_ANY_SOURCE, 0, 0, &heard, sizeof heard, NULL) ==
                    BERTH_OK &&
                berth_wait(endpoint, &send, BERTH_FOREVER, NULL) == BERTH_OK &&
                berth_barrier(endpoint, BERTH_FOREVER) == BERTH_OK && (heard + 1) % size == rank,
            "libberth's ring");
    }
    if (!mpi_running) return;
    int rank;
    int size;
    int sum;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    require(sum == size * (size - 1) / 2, "MPI's sum");
    require(job == NULL || (berth_rank(job) == rank && berth_size(job) == size),
            "the same ranks in both");
}

int main(int argc, char** argv) {
    require(argc == 2, "one argument");
    for (const char* step = argv[1]; *step != '\0'; ++step) {
        if (*step == 'M') mpi_running = MPI_Init(NULL, NULL) == MPI_SUCCESS;
        if (*step == 'm') mpi_running = MPI_Finalize() != MPI_SUCCESS;
        if (*step == 'B') start_berth();
        if (*step == 'b') {
            require(berth_endpoint_close(endpoint) == BERTH_OK && berth_finalize(job) == BERTH_OK,
                    "ending libberth");
            endpoint = NULL;
            job = NULL;
        }
        use_what_is_running();
    }
    return 0;
}
