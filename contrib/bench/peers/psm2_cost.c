/* An 8-byte ping-pong over PSM2, through libberth and through plain psm2_mq calls, for counting
 * instructions. transport_rows.py runs it on two nodes under callgrind, which counts each call of a
 * counted_ function. The ranks take turns through FILE, which both can write, and pause before they
 * receive. So exactly one message has arrived, and the count holds no idle polling.
 */
#include <berth.h>
#include <fcntl.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { kArrivalMicroseconds = 20000, kWarmUpRounds = 4 };

static berth_endpoint* endpoint;
static int peer;
static psm2_mq_t queue;
static psm2_epaddr_t address;
static uint64_t message;
static int turns; /* The file, whose length is the number of turns taken. */

static void require(int succeeded) {
    if (succeeded) return;
    fprintf(stderr, "psm2_cost: a call failed: %s\n", berth_last_error()->message);
    exit(EXIT_FAILURE);
}

static int berth_sends(void) {
    return berth_send(endpoint, peer, 1, &message, sizeof message) == BERTH_OK;
}

static int berth_receives(void) {
    berth_completion completion;
    return berth_recv(endpoint, peer, 1, BERTH_EXACT_TAG, &message, sizeof message, &completion) ==
           BERTH_OK;
}

static int plain_sends(void) {
    psm2_mq_tag_t tag = {.tag = {1, 0, 0}};
    return psm2_mq_send2(queue, address, 0, &tag, &message, sizeof message) == PSM2_OK;
}

static int plain_receives(void) {
    psm2_mq_tag_t tag = {.tag = {1, 0, 0}};
    psm2_mq_tag_t mask = {.tag = {~0U, ~0U, ~0U}};
    psm2_mq_req_t request;
    psm2_mq_status2_t status;
    return psm2_mq_irecv2(queue, address, &tag, &mask, 0, &message, sizeof message, NULL,
                          &request) == PSM2_OK &&
           psm2_mq_wait2(&request, &status) == PSM2_OK;
}

/* They are called through pointers and have external linkage, so they keep their names. */
int counted_berth_send(void) {
    return berth_sends();
}
int counted_berth_receive(void) {
    return berth_receives();
}
int counted_plain_send(void) {
    return plain_sends();
}
int counted_plain_receive(void) {
    return plain_receives();
}

static void await_turn(void) {
    struct stat status;
    while (fstat(turns, &status) == 0 && status.st_size % 2 == peer) usleep(1000);
}

/* In each turn a rank receives the other's last message, if there is one, and sends the next. */
static void play(long rounds, int (*volatile send)(void), int (*volatile receive)(void)) {
    for (long round = 0; round <= rounds; ++round) {
        await_turn();
        usleep(kArrivalMicroseconds);
        if (peer == 0 ? round < rounds : round > 0) require(receive());
        if (round < rounds) require(send());
        require(write(turns, "", 1) == 1);
    }
}

int main(int argc, char** argv) {
    berth_job* job = NULL;
    const berth_psm2* native = NULL;
    if (argc != 3) {
        fputs("Usage: psm2_cost ROUNDS FILE\n", stderr);
        return 2;
    }
    const long rounds = strtol(argv[1], NULL, 10);
    turns = open(argv[2], O_WRONLY | O_CREAT | O_APPEND, 0600);
    require(turns >= 0 && berth_init(&job) == BERTH_OK && berth_size(job) == 2);
    require(berth_endpoint_open(job, &endpoint) == BERTH_OK &&
            berth_psm2_open(job, &native) == BERTH_OK);
    peer = 1 - berth_rank(job);

    psm2_epid_t theirs;
    psm2_error_t error;
    require(psm2_mq_init(native->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &queue) == PSM2_OK);
    require(berth_send(endpoint, peer, 0, &native->epid, sizeof native->epid) == BERTH_OK);
    require(berth_recv(endpoint, peer, 0, BERTH_EXACT_TAG, &theirs, sizeof theirs, NULL) ==
            BERTH_OK);
    require(psm2_ep_connect(native->ep, 1, &theirs, NULL, &error, &address, 0) == PSM2_OK);

    play(kWarmUpRounds, plain_sends, plain_receives);
    play(rounds, counted_plain_send, counted_plain_receive);
    play(kWarmUpRounds, berth_sends, berth_receives);
    play(rounds, counted_berth_send, counted_berth_receive);

    berth_psm2_close(native);
    berth_endpoint_close(endpoint);
    return berth_finalize(job);
}
