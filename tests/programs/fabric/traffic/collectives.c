// Collectives, and threads that each have a communicator.
#include <pthread.h>

#include "traffic.h"

static void move_blocks(MPI_Comm comm, int size) {
    int me = 0, members = 0;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &members);
    const size_t block = size;
    const int root = size % members;
    unsigned char* out = blank(block * members);
    unsigned char* in = blank(block * members);
    for (int peer = 0; peer < members; ++peer) fill(out + peer * block, block, me, peer);

    MPI_Bcast(me == root ? out : in, size, MPI_BYTE, root, comm);
    CHECK(me == root || received(in, block, root, 0));
    MPI_Scatter(out, size, MPI_BYTE, in, size, MPI_BYTE, root, comm);
    CHECK(received(in, block, root, me));
    MPI_Allgather(out, size, MPI_BYTE, in, size, MPI_BYTE, comm);
    for (int peer = 0; peer < members; ++peer) CHECK(holds(in + peer * block, block, peer, 0));
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, comm);
    for (int peer = 0; peer < members; ++peer) CHECK(holds(in + peer * block, block, peer, me));
    MPI_Request request;
    MPI_Igather(out + (members - 1) * block, size, MPI_BYTE, in, size, MPI_BYTE, 0, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int peer = 0; me == 0 && peer < members; ++peer) {
        CHECK(holds(in + peer * block, block, peer, members - 1));
    }
    CHECK(is_untouched(in + members * block, kGuardBytes));
    free(in);
    free(out);
}

static void reduce(MPI_Comm comm, int count) {
    int me = 0, members = 0;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &members);
    long* mine = blank(sizeof *mine * count);
    long* result = blank(sizeof *result * count);
    for (int i = 0; i < count; ++i) mine[i] = (me + 1L) * (i + 1);
    MPI_Allreduce(mine, result, count, MPI_LONG, MPI_SUM, comm);
    for (int i = 0; i < count; ++i) CHECK(result[i] == members * (members + 1L) / 2 * (i + 1));
    MPI_Scan(mine, result, count, MPI_LONG, MPI_SUM, comm);
    for (int i = 0; i < count; ++i) CHECK(result[i] == (me + 1L) * (me + 2) / 2 * (i + 1));
    MPI_Reduce(mine, result, count, MPI_LONG, MPI_MAX, 0, comm);
    for (int i = 0; me == 0 && i < count; ++i) CHECK(result[i] == members * (i + 1L));
    free(result);
    free(mine);
}

void collectives(void) {
    MPI_Comm half;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    for (int i = 1; i < COUNT(kKinds) - small; ++i) {
        move_blocks(WORLD, kKinds[i] + i);
        move_blocks(half, kKinds[i] + i);
        reduce(WORLD, kKinds[i] / 8);
        reduce(half, kKinds[i] / 8);
    }
    MPI_Comm_free(&half);
}

// Threads

struct worker {
    pthread_t thread;
    int tag;
    MPI_Comm own;
};

static void* work(void* argument) {
    const struct worker* worker = argument;
    for (int round = 0; round < scaled(20, 5); ++round) {
        const int size = kKinds[(round + worker->tag) % COUNT(kKinds)];
        const int serial = round * kThreads + worker->tag;
        struct send sends[] = {start_send(size, serial, to, worker->tag, WORLD),
                               start_send(size, -serial, to, 0, worker->own)};
        expect(size, serial, from, worker->tag, WORLD);

        unsigned char* in = blank(size);
        MPI_Message matched;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, worker->own, &matched, MPI_STATUS_IGNORE);
        MPI_Mrecv(in, size, MPI_BYTE, &matched, MPI_STATUS_IGNORE);
        CHECK(received(in, size, from, -serial));
        free(in);
        finish_sends(sends, COUNT(sends));
    }
    reduce(worker->own, 100);
    return NULL;
}

void threads(void) {
    CHECK(thread_level == MPI_THREAD_MULTIPLE);
    struct worker workers[kThreads];
    for (int i = 0; i < kThreads; ++i) {
        workers[i].tag = i;
        MPI_Comm_dup(WORLD, &workers[i].own);
    }
    for (int i = 0; i < kThreads; ++i) {
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < kThreads; ++i) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < kThreads; ++i) MPI_Comm_free(&workers[i].own);
}
