/* Passes a counter round all ranks. Build it with:
 *
 *     cc ring.c $(pkg-config --cflags --libs berth) -o ring
 */
#include <berth.h>
#include <stdio.h>
#include <stdlib.h>

static void check(berth_status status) {
    if (status == BERTH_OK) return;
    fprintf(stderr, "ring: %s: %s\n", berth_status_name(status), berth_last_error()->message);
    exit(EXIT_FAILURE);
}

int main(void) {
    berth_job* job;
    berth_endpoint* endpoint;
    check(berth_init(&job));
    check(berth_endpoint_open(job, &endpoint));

    const int rank = berth_rank(job);
    const int size = berth_size(job);
    int hops = 0;
    if (rank == 0) check(berth_send(endpoint, 1 % size, 0, &hops, sizeof hops));
    check(berth_recv(endpoint, BERTH_ANY_SOURCE, 0, BERTH_ANY_TAG, &hops, sizeof hops, NULL));
    ++hops;
    if (rank != 0) check(berth_send(endpoint, (rank + 1) % size, 0, &hops, sizeof hops));
    if (rank == 0) printf("%d hops over %s\n", hops, berth_transports(endpoint));

    check(berth_endpoint_close(endpoint));
    check(berth_finalize(job));
    return 0;
}
