/* Takes native handles until the grant says no: PSM2 endpoints on Omni-Path, and queue pairs on a
 * verbs device. A protocol of your own would go on to use them. Build it with:
 *
 *     cc native.c $(pkg-config --cflags --libs berth) -libverbs -o native
 */
#include <berth.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { kMostToTake = 64 };

static void fail(const char* why) {
    fprintf(stderr, "native: %s\n", why);
    exit(EXIT_FAILURE);
}

/* Going past the grant is an ordinary result, with the numbers. */
static void tell(const berth_job* job, int taken, const char* what, berth_status status) {
    const berth_error* error = berth_last_error();
    if (status == BERTH_OK) {
        printf("rank %d took %d %s\n", berth_rank(job), taken, what);
    } else if (status == BERTH_ERR_OVER_GRANT) {
        printf("rank %d took %d %s, and was refused at %" PRId64 " of %" PRId64 "\n",
               berth_rank(job), taken, what, error->in_use, error->granted);
    } else {
        fail(error->message);
    }
}

static void take_psm2_endpoints(berth_job* job) {
    const berth_psm2* endpoints[kMostToTake];
    berth_status status = BERTH_OK;
    int taken = 0;
    /* endpoints[i]->ep is a psm2_ep_t, ready for psm2_mq_init() and psm2_ep_connect(). */
    while (taken < kMostToTake && (status = berth_psm2_open(job, &endpoints[taken])) == BERTH_OK)
        ++taken;
    tell(job, taken, "PSM2 endpoints", status);
    while (taken > 0) berth_psm2_close(endpoints[--taken]);
}

static void take_queue_pairs(berth_job* job) {
    const berth_verbs* verbs;
    if (berth_verbs_open(job, &verbs) != BERTH_OK) fail(berth_last_error()->message);
    struct ibv_cq* cq = ibv_create_cq(verbs->context, 16, NULL, NULL, 0);
    if (cq == NULL) fail("cannot create a completion queue");

    struct ibv_qp_init_attr attributes = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp* qps[kMostToTake];
    berth_status status = BERTH_OK;
    int taken = 0;
    while (taken < kMostToTake &&
           (status = berth_verbs_create_qp(verbs, &attributes, &qps[taken])) == BERTH_OK)
        ++taken;
    tell(job, taken, "queue pairs", status);

    while (taken > 0) berth_verbs_destroy_qp(verbs, qps[--taken]);
    ibv_destroy_cq(cq);
    berth_verbs_close(verbs);
}

int main(void) {
    berth_job* job;
    if (berth_init(&job) != BERTH_OK) fail(berth_last_error()->message);
    const berth_grant* grant = berth_get_grant(job);
    if (grant->psm2_endpoints > 0) take_psm2_endpoints(job);
    if (grant->queue_pairs > 0) take_queue_pairs(job);
    if (grant->psm2_endpoints == 0 && grant->queue_pairs == 0) puts("this rank has no device");
    berth_finalize(job);
    return 0;
}
