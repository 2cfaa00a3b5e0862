// traffic [--small] [--hold=FILE] [SECTION...]: an MPI program that checks every byte that it
// moves.
//
// It needs two ranks or more, and runs every section unless some are named. --small sends fewer
// and shorter messages, for an emulated machine. Rank 0 prints "ok SECTION" after each section, and
// "ok ranks=N" at the end. The first wrong result aborts the job. With --hold, rank 0 prints
// "holding" after the last section, and no rank finalizes until the file exists.
//
// Most sections run twice: between neighbours, which mostly share a node, and between ranks half
// the job apart, which mostly do not.
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define WORLD MPI_COMM_WORLD

enum { kGuardBytes = 64, kUntouched = 0xEE, kThreads = 4 };

static int rank, ranks, small, thread_level;
static const char* section = "start";
static int to, from;  // This rank sends to `to`, and receives from `from`.

// One size for each way in which a message travels: empty, inline, eager and by rendezvous.
static const int kKinds[] = {0, 8, 3000, 20000, 150000};
enum { kLargestKind = 150000 };

static void fail(int line, const char* what) {
    fprintf(stderr, "FAILED: rank %d, %s, line %d: %s\n", rank, section, line, what);
    MPI_Abort(WORLD, 1);
    abort();
}

static int scaled(int full, int reduced) {
    return small ? reduced : full;
}

// Bytes

static unsigned char byte_of(int owner, int serial, size_t offset) {
    const uint32_t mixed = (uint32_t)offset + (uint32_t)owner * 7919U + (uint32_t)serial * 104729U;
    return (unsigned char)((mixed * 2654435761U) >> 24);
}

static void fill(unsigned char* bytes, size_t size, int owner, int serial) {
    for (size_t i = 0; i < size; ++i) bytes[i] = byte_of(owner, serial, i);
}

static int holds(const unsigned char* bytes, size_t size, int owner, int serial) {
    for (size_t i = 0; i < size; ++i) {
        if (bytes[i] == byte_of(owner, serial, i)) continue;
        fprintf(stderr, "rank %d: byte %zu of %zu is wrong in message %d of rank %d\n", rank, i,
                size, serial, owner);
        return 0;
    }
    return 1;
}

static int is_untouched(const unsigned char* bytes, size_t size) {
    for (size_t i = 0; i < size; ++i) {
        if (bytes[i] != kUntouched) return 0;
    }
    return 1;
}

static void* blank(size_t size) {
    void* bytes = malloc(size + kGuardBytes);
    CHECK(bytes);
    return memset(bytes, kUntouched, size + kGuardBytes);
}

static unsigned char* message(size_t size, int serial) {
    unsigned char* bytes = blank(size);
    fill(bytes, size, rank, serial);
    return bytes;
}

// Whether a buffer from blank() holds that message, and nothing after it.
static int received(const unsigned char* bytes, size_t size, int sender, int serial) {
    return holds(bytes, size, sender, serial) && is_untouched(bytes + size, kGuardBytes);
}

static int describes(const MPI_Status* status, int source, int tag, int size) {
    int count = -1;
    MPI_Get_count(status, MPI_BYTE, &count);
    if (status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size) return 1;
    fprintf(stderr, "rank %d: got source %d, tag %d and %d bytes, and expected %d, %d and %d\n",
            rank, status->MPI_SOURCE, status->MPI_TAG, count, source, tag, size);
    return 0;
}

// A send under way, which owns its buffer.
struct send {
    MPI_Request request;
    unsigned char* bytes;
};

static struct send start_send(int size, int serial, int peer, int tag, MPI_Comm comm) {
    struct send send = {.bytes = message(size, serial)};
    MPI_Isend(send.bytes, size, MPI_BYTE, peer, tag, comm, &send.request);
    return send;
}

static void finish_sends(struct send* sends, int count) {
    for (int i = 0; i < count; ++i) {
        MPI_Wait(&sends[i].request, MPI_STATUS_IGNORE);
        free(sends[i].bytes);
    }
}

static void expect(int size, int serial, int peer, int tag, MPI_Comm comm) {
    unsigned char* in = blank(size);
    MPI_Status status;
    MPI_Recv(in, size, MPI_BYTE, peer, tag, comm, &status);
    CHECK(describes(&status, peer, tag, size) && received(in, size, peer, serial));
    free(in);
}

// Point to point

// Sends one message to a receive that is posted first, and one that arrives unexpected.
static void exchange(int size) {
    const int skew = size % 7;
    unsigned char* in = blank(size + skew);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(in + skew, size, MPI_BYTE, from, 1, WORLD, &request);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, from, 0, NULL, 0, MPI_BYTE, to, 0, WORLD, MPI_STATUS_IGNORE);
    struct send sends[] = {start_send(size, size + 1, to, 2, WORLD),
                           start_send(size, size, to, 1, WORLD)};
    MPI_Wait(&request, &status);
    CHECK(describes(&status, from, 1, size) && received(in + skew, size, from, size));
    CHECK(is_untouched(in, skew));
    expect(size, size + 1, from, 2, WORLD);
    finish_sends(sends, COUNT(sends));
    free(in);
}

static void sizes(void) {
    for (int power = 1; power <= scaled(4 << 20, 256 << 10); power *= 2) {
        for (int size = power - 1; size <= power + 1; ++size) exchange(size);
    }
    // libpsm2's thresholds, and a message that ends in part of a chunk.
    const int others[] = {16000, 64000, scaled(3333333, 1111111)};
    for (int i = 0; i < COUNT(others); ++i) {
        for (int size = others[i]; size <= others[i] + !small; ++size) exchange(size);
    }
    // Where a packet is full depends on its headers, so try the sizes just below each limit.
    const int limits[] = {128, 1024, 4096, 16384};
    for (int i = 0; i < COUNT(limits); ++i) {
        for (int header = 8; header <= 96; header += scaled(8, 32)) {
            exchange(limits[i] - header);
            exchange(limits[i] - header + 1);
        }
    }
}

// Every rank sends to every rank, itself too. Each sender's messages must arrive in order.
static void wildcards(void) {
    enum { kEach = COUNT(kKinds) };
    int* largest_tag = NULL;
    int found = 0;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, (void*)&largest_tag, &found);
    CHECK(found);
    MPI_Comm other;
    MPI_Comm_dup(WORLD, &other);
    struct send decoy = start_send(8, -1, to, *largest_tag, other);

    struct send* sends = blank(sizeof *sends * ranks * kEach);
    int* next = blank(sizeof *next * ranks);
    for (int any_tag = 0; any_tag <= 1; ++any_tag) {
        for (int i = 0; i < ranks * kEach; ++i) {
            const int serial = i / ranks;
            const int tag = any_tag ? *largest_tag - serial : 7;
            sends[i] = start_send(kKinds[kEach - 1 - serial], serial, i % ranks, tag, WORLD);
        }
        memset(next, 0, sizeof *next * ranks);
        for (int i = 0; i < ranks * kEach; ++i) {
            unsigned char* in = blank(kLargestKind);
            MPI_Status status;
            MPI_Recv(in, kLargestKind, MPI_BYTE, MPI_ANY_SOURCE, any_tag ? MPI_ANY_TAG : 7, WORLD,
                     &status);
            const int sender = status.MPI_SOURCE;
            CHECK(sender >= 0 && sender < ranks && next[sender] < kEach);
            const int serial = next[sender]++;
            const int size = kKinds[kEach - 1 - serial];
            CHECK(describes(&status, sender, any_tag ? *largest_tag - serial : 7, size));
            CHECK(received(in, size, sender, serial));
            free(in);
        }
        finish_sends(sends, ranks * kEach);
        MPI_Barrier(WORLD);
    }
    expect(8, -1, from, *largest_tag, other);
    finish_sends(&decoy, 1);
    MPI_Comm_free(&other);
    free(next);
    free(sends);
}

// Receives that all fit a message take turns in the order of their posting.
static void order(void) {
    const int sources[] = {from, MPI_ANY_SOURCE, from, MPI_ANY_SOURCE, from};
    const int tags[] = {MPI_ANY_TAG, 3, 3, MPI_ANY_TAG, 3};
    enum { kEach = COUNT(kKinds) };
    unsigned char* in[kEach];
    MPI_Request requests[kEach];
    struct send sends[kEach];
    for (int i = 0; i < kEach; ++i) {
        in[i] = blank(kLargestKind);
        MPI_Irecv(in[i], kLargestKind, MPI_BYTE, sources[i], tags[i], WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < kEach; ++i) sends[i] = start_send(kKinds[kEach - 1 - i], i, to, 3, WORLD);
    for (int i = 0; i < kEach; ++i) {
        MPI_Status status;
        MPI_Wait(&requests[i], &status);
        const int size = kKinds[kEach - 1 - i];
        CHECK(describes(&status, from, 3, size) && received(in[i], size, from, i));
        free(in[i]);
    }
    finish_sends(sends, kEach);
}

static void probes(void) {
    for (int i = 0; i < COUNT(kKinds); ++i) {
        const int size = kKinds[i];
        struct send sends[4];
        for (int n = 0; n < COUNT(sends); ++n) sends[n] = start_send(size, n, to, 5, WORLD);
        int found = 0;
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(describes(&status, from, 5, size));
        MPI_Iprobe(from, 5, WORLD, &found, &status);
        CHECK(found && describes(&status, from, 5, size));
        MPI_Iprobe(from, 6, WORLD, &found, &status);
        CHECK(!found);
        expect(size, 0, from, 5, WORLD);

        // A matched probe hides its message from later probes and receives.
        MPI_Message first, second;
        MPI_Mprobe(from, 5, WORLD, &first, &status);
        CHECK(describes(&status, from, 5, size));
        while (!found) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &second, &status);
        CHECK(describes(&status, from, 5, size));
        expect(size, 3, from, 5, WORLD);
        MPI_Iprobe(from, 5, WORLD, &found, &status);
        CHECK(!found);

        unsigned char* in = blank(size);
        MPI_Request request;
        MPI_Imrecv(in, size, MPI_BYTE, &second, &request);
        MPI_Wait(&request, &status);
        CHECK(describes(&status, from, 5, size) && received(in, size, from, 2));
        MPI_Mrecv(in, size, MPI_BYTE, &first, &status);
        CHECK(describes(&status, from, 5, size) && received(in, size, from, 1));
        free(in);
        finish_sends(sends, COUNT(sends));
        MPI_Barrier(WORLD);
    }
}

static int cancel(MPI_Request* request) {
    MPI_Status status;
    int cancelled = 0;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void cancels(void) {
    for (int i = 0; i < COUNT(kKinds); ++i) {
        const int size = kKinds[i];
        unsigned char* in = blank(size);
        MPI_Request request;
        MPI_Irecv(in, size, MPI_BYTE, i % 2 ? from : MPI_ANY_SOURCE, 8, WORLD, &request);
        CHECK(cancel(&request));
        MPI_Barrier(WORLD);
        struct send send = start_send(size, i, to, 8, WORLD);
        expect(size, i, from, 8, WORLD);
        CHECK(is_untouched(in, size));
        finish_sends(&send, 1);

        // A cancel that races with the message either wins or loses, and the message is not lost.
        MPI_Irecv(in, size, MPI_BYTE, from, 9, WORLD, &request);
        send = start_send(size, i, to, 9, WORLD);
        if (rank % 2) MPI_Barrier(WORLD);
        const int cancelled = cancel(&request);
        if (rank % 2 == 0) MPI_Barrier(WORLD);
        CHECK(cancelled ? is_untouched(in, size) : received(in, size, from, i));
        if (cancelled) expect(size, i, from, 9, WORLD);
        finish_sends(&send, 1);
        free(in);
    }
}

static void synchronous(void) {
    for (int i = 0; i < COUNT(kKinds); ++i) {
        const int size = kKinds[i];
        struct send send = {.bytes = message(size, i)};
        MPI_Issend(send.bytes, size, MPI_BYTE, to, 10, WORLD, &send.request);
        MPI_Probe(from, 10, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        int done = 0;
        MPI_Test(&send.request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        MPI_Barrier(WORLD);
        expect(size, i, from, 10, WORLD);
        MPI_Wait(&send.request, MPI_STATUS_IGNORE);

        unsigned char* in = blank(size);
        MPI_Request request;
        MPI_Irecv(in, size, MPI_BYTE, from, 11, WORLD, &request);
        MPI_Ssend(send.bytes, size, MPI_BYTE, to, 11, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(received(in, size, from, i));
        free(in);
        free(send.bytes);
    }
}

// A message that is too long is an error, overruns nothing, and leaves the next one whole.
static void truncation(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 2; i < 2 * COUNT(kKinds); ++i) {
        const int size = kKinds[i / 2], room = size / 2, is_posted_first = i % 2;
        unsigned char* in = blank(size);
        MPI_Request request;
        if (is_posted_first) MPI_Irecv(in, room, MPI_BYTE, from, 12, comm, &request);
        MPI_Barrier(comm);
        struct send sends[] = {start_send(size, i, to, 12, comm),
                               start_send(size, -i, to, 12, comm)};
        if (!is_posted_first) {
            MPI_Probe(from, 12, comm, MPI_STATUS_IGNORE);
            MPI_Irecv(in, room, MPI_BYTE, from, 12, comm, &request);
        }
        int error_class = MPI_SUCCESS;
        MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &error_class);
        CHECK(error_class == MPI_ERR_TRUNCATE);
        CHECK(is_untouched(in + room, size - room + kGuardBytes));
        expect(size, -i, from, 12, comm);
        finish_sends(sends, COUNT(sends));
        free(in);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&comm);
}

static MPI_Datatype strided(int blocks, int block, int stride) {
    MPI_Datatype type;
    MPI_Type_vector(blocks, block, stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

// Whether `in` holds the blocks of a message, each `gap` further apart than they were sent.
static int holds_blocks(const unsigned char* in, size_t blocks, size_t block, size_t sent_stride,
                        size_t gap, int sender, int serial) {
    for (size_t b = 0; b < blocks; ++b, in += sent_stride + gap) {
        for (size_t i = 0; i < block; ++i) {
            if (in[i] != byte_of(sender, serial, b * sent_stride + i)) return 0;
        }
        if (!is_untouched(in + block, sent_stride + gap - block)) return 0;
    }
    return 1;
}

static void datatypes(void) {
    const int shapes[][2] = {{2, 3}, {3, 20000}, {7, 1000}, {500, 5}, {scaled(4000, 400), 100}};
    for (int i = 0; i < COUNT(shapes); ++i) {
        const int blocks = shapes[i][0], block = shapes[i][1], stride = block + 3;
        MPI_Datatype sent = strided(blocks, block, stride);
        MPI_Datatype wider = strided(blocks, block, stride + 8);
        unsigned char* out = message((size_t)blocks * stride, i);
        unsigned char* in = blank((size_t)blocks * (stride + 8));
        MPI_Sendrecv(out, 1, sent, to, 13, in, 1, wider, from, 13, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds_blocks(in, blocks, block, stride, 8, from, i));

        memset(in, kUntouched, (size_t)blocks * (stride + 8));
        MPI_Sendrecv(out, blocks * block, MPI_BYTE, to, 13, in, 1, wider, from, 13, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds_blocks(in, blocks, block, block, 11, from, i));
        MPI_Type_free(&sent);
        MPI_Type_free(&wider);
        free(in);
        free(out);
    }
}

static int flood_size(int serial) {
    return serial % 100 == 99 ? 40000 : serial * 37 % 2500;
}

// Nothing is received until all has been sent, and then the last tag comes first.
static void flood(void) {
    enum { kTags = 10 };
    const int count = scaled(3000, 300);
    struct send* sends = blank(sizeof *sends * count);
    for (int i = 0; i < count; ++i) sends[i] = start_send(flood_size(i), i, to, i % kTags, WORLD);
    MPI_Barrier(WORLD);
    for (int tag = kTags - 1; tag >= 0; --tag) {
        for (int i = tag; i < count; i += kTags) expect(flood_size(i), i, from, tag, WORLD);
    }
    finish_sends(sends, count);
    free(sends);
}

// Collectives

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

static void collectives(void) {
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

static void threads(void) {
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

// One-sided calls

enum { kWindowBytes = 160000 };

struct window {
    MPI_Win win;
    unsigned char* bytes;
    MPI_Aint* bases;  // Each rank's displacement of its first byte.
};

// Changes this rank's own window, while no epoch is open.
static void set_window(const struct window* window, int value) {
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window->win);
    memset(window->bytes, value, kWindowBytes);
    MPI_Win_unlock(rank, window->win);
    MPI_Barrier(WORLD);
}

// A copy of this rank's own window, once every rank has closed its epoch.
static void* snapshot(const struct window* window) {
    void* copy = blank(kWindowBytes);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window->win);
    memcpy(copy, window->bytes, kWindowBytes);
    MPI_Win_unlock(rank, window->win);
    MPI_Barrier(WORLD);
    return copy;
}

static MPI_Group group_of(int member) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

enum epoch { kFence, kPostAndStart, kLock, kLockAll, kEpochs };

static void open_epoch(enum epoch epoch, MPI_Win win) {
    if (epoch == kFence) MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    if (epoch == kLock) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, win);
    if (epoch == kLockAll) MPI_Win_lock_all(0, win);
    if (epoch == kPostAndStart) {
        MPI_Group origin = group_of(from), target = group_of(to);
        MPI_Win_post(origin, 0, win);
        MPI_Win_start(target, 0, win);
        MPI_Group_free(&origin);
        MPI_Group_free(&target);
    }
}

static void close_epoch(enum epoch epoch, MPI_Win win) {
    if (epoch == kFence) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    if (epoch == kLock) MPI_Win_unlock(to, win);
    if (epoch == kLockAll) MPI_Win_unlock_all(win);
    if (epoch == kPostAndStart) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    }
}

static void put_and_get(const struct window* window, enum epoch epoch) {
    // Each piece starts a byte after the last one ends, and the last ends with the window.
    const int pieces[] = {1, 8, 2048, 2049, 20000, kWindowBytes - 24111};
    unsigned char* out = message(kWindowBytes, epoch);
    unsigned char* in = blank(kWindowBytes);
    set_window(window, kUntouched);
    for (int gets = 0; gets <= 1; ++gets) {
        open_epoch(epoch, window->win);
        for (int i = 0, at = 0; i < COUNT(pieces); at += pieces[i++] + 1) {
            const MPI_Aint there = window->bases[to] + at;
            const int size = pieces[i];
            if (gets) MPI_Get(in + at, size, MPI_BYTE, to, there, size, MPI_BYTE, window->win);
            if (!gets) MPI_Put(out + at, size, MPI_BYTE, to, there, size, MPI_BYTE, window->win);
        }
        close_epoch(epoch, window->win);
    }
    unsigned char* mine = snapshot(window);
    for (int i = 0, at = 0; i < COUNT(pieces); ++i, ++at) {
        for (const int end = at + pieces[i]; at < end; ++at) {
            CHECK(mine[at] == byte_of(from, epoch, at) && in[at] == out[at]);
        }
        CHECK(mine[at] == kUntouched && in[at] == kUntouched);
    }
    free(mine);
    free(in);
    free(out);
}

static void put_strided(const struct window* window) {
    enum { kBlocks = 40, kBlock = 100, kStride = 103 };
    MPI_Datatype sent = strided(kBlocks, kBlock, kStride);
    MPI_Datatype wider = strided(kBlocks, kBlock, kStride + 8);
    unsigned char* out = message(kWindowBytes, 0);
    unsigned char* in = blank(kWindowBytes);
    set_window(window, kUntouched);
    MPI_Win_lock(MPI_LOCK_SHARED, to, 0, window->win);
    MPI_Put(out, 1, sent, to, window->bases[to], 1, wider, window->win);
    MPI_Win_flush(to, window->win);
    MPI_Request request;
    MPI_Rget(in, 1, sent, to, window->bases[to], 1, wider, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock(to, window->win);
    unsigned char* mine = snapshot(window);
    CHECK(holds_blocks(mine, kBlocks, kBlock, kStride, 8, from, 0));
    CHECK(holds_blocks(in, kBlocks, kBlock, kStride, 0, rank, 0));
    MPI_Type_free(&sent);
    MPI_Type_free(&wider);
    free(mine);
    free(in);
    free(out);
}

// Every rank adds to the same numbers in every window.
static void accumulate(const struct window* window) {
    enum { kCount = 3000 };
    struct numbers {
        long sums[kCount];
        double halves[kCount];
        int largest;
    };
    struct numbers* out = blank(sizeof *out);
    for (int i = 0; i < kCount; ++i) {
        out->sums[i] = (rank + 1L) * i;
        out->halves[i] = 0.5 * i;
    }
    set_window(window, 0);
    open_epoch(kFence, window->win);
    for (int peer = 0; peer < ranks; ++peer) {
        MPI_Aint at = window->bases[peer];
        MPI_Accumulate(out->sums, kCount, MPI_LONG, peer, at, kCount, MPI_LONG, MPI_SUM,
                       window->win);
        at += sizeof out->sums;
        MPI_Accumulate(out->halves, kCount, MPI_DOUBLE, peer, at, kCount, MPI_DOUBLE, MPI_SUM,
                       window->win);
        at += sizeof out->halves;
        MPI_Accumulate(&rank, 1, MPI_INT, peer, at, 1, MPI_INT, MPI_MAX, window->win);
    }
    close_epoch(kFence, window->win);
    struct numbers* mine = snapshot(window);
    struct numbers* before = blank(sizeof *before);
    open_epoch(kLock, window->win);
    MPI_Get_accumulate(out->sums, kCount, MPI_LONG, before->sums, kCount, MPI_LONG, to,
                       window->bases[to], kCount, MPI_LONG, MPI_REPLACE, window->win);
    close_epoch(kLock, window->win);
    struct numbers* replaced = snapshot(window);
    CHECK(mine->largest == ranks - 1);
    for (int i = 0; i < kCount; ++i) {
        CHECK(mine->sums[i] == ranks * (ranks + 1L) / 2 * i && mine->halves[i] == 0.5 * i * ranks);
        CHECK(before->sums[i] == mine->sums[i] && replaced->sums[i] == (from + 1L) * i);
    }
    free(replaced);
    free(before);
    free(mine);
    free(out);
}

// All ranks contend for two numbers of the last: a ticket counter, and a counter that only a lock
// protects.
static void contend(const struct window* window) {
    enum { kTickets = 5 };
    const int host = ranks - 1;
    const MPI_Aint tickets = window->bases[host], counter = tickets + 8;
    const long one = 1;
    long drawn = 0, ticket = 0, count = 0;
    set_window(window, 0);
    MPI_Win_lock_all(0, window->win);
    for (int i = 0; i < kTickets; ++i) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, host, tickets, MPI_SUM, window->win);
        MPI_Win_flush(host, window->win);
        drawn += ticket;
    }
    MPI_Win_unlock_all(window->win);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, host, 0, window->win);
    MPI_Get(&count, 1, MPI_LONG, host, counter, 1, MPI_LONG, window->win);
    MPI_Win_flush(host, window->win);
    ++count;
    MPI_Put(&count, 1, MPI_LONG, host, counter, 1, MPI_LONG, window->win);
    MPI_Win_unlock(host, window->win);

    MPI_Allreduce(MPI_IN_PLACE, &drawn, 1, MPI_LONG, MPI_SUM, WORLD);
    const long all = (long)kTickets * ranks;
    CHECK(drawn == all * (all - 1) / 2);
    long* mine = snapshot(window);
    CHECK(rank != host || (mine[0] == all && mine[1] == ranks));
    free(mine);
}

// All ranks, the last too, try a swap in the last's window that only one can win.
static void swap_in(const struct window* window) {
    const int host = ranks - 1;
    const long zero = 0, name = rank + 1;
    long holder = 0;
    set_window(window, 0);
    MPI_Win_lock_all(0, window->win);
    MPI_Compare_and_swap(&name, &zero, &holder, MPI_LONG, host, 0, window->win);
    MPI_Win_unlock_all(window->win);
    long totals[] = {holder == 0, holder == 0 ? name : 0};
    MPI_Allreduce(MPI_IN_PLACE, totals, COUNT(totals), MPI_LONG, MPI_SUM, WORLD);
    CHECK(totals[0] == 1 && (holder == 0 || holder == totals[1]));
    long* mine = snapshot(window);
    CHECK(rank != host || *mine == totals[1]);
    free(mine);
}

static void created_swap(void) {
    struct window window = {.bytes = blank(kWindowBytes)};
    MPI_Win_create(window.bytes, kWindowBytes, 1, MPI_INFO_NULL, WORLD, &window.win);
    swap_in(&window);
    MPI_Win_free(&window.win);
    free(window.bytes);
}

static void allocated_swap(void) {
    struct window window;
    MPI_Win_allocate(kWindowBytes, 1, MPI_INFO_NULL, WORLD, (void*)&window.bytes, &window.win);
    swap_in(&window);
    MPI_Win_free(&window.win);
}

union number {
    short narrow;
    int plain;
    long wide;
    double real;
};

static union number number_of(MPI_Datatype type, int value) {
    union number number = {.wide = 0};
    if (type == MPI_SHORT) number.narrow = (short)value;
    if (type == MPI_INT) number.plain = value;
    if (type == MPI_LONG) number.wide = value;
    if (type == MPI_DOUBLE) number.real = value;
    return number;
}

// An MPI may leave one number to the network's atomics. Its sign tells a wrong comparison.
static void operators(void) {
    enum { kForReals = 4 };
    const MPI_Op ops[] = {MPI_MAX, MPI_MIN,  MPI_SUM,  MPI_PROD, MPI_BAND,
                          MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR,  MPI_LXOR};
    const MPI_Datatype types[] = {MPI_SHORT, MPI_INT, MPI_LONG, MPI_DOUBLE};
    union number* mine = blank(sizeof *mine);
    MPI_Win win;
    MPI_Win_create(mine, sizeof *mine, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock(MPI_LOCK_SHARED, to, 0, win);
    for (int i = 0; i < COUNT(types) * COUNT(ops); ++i) {
        MPI_Datatype type = types[i / COUNT(ops)];
        MPI_Op op = ops[i % COUNT(ops)];
        if (type == MPI_DOUBLE && i % COUNT(ops) >= kForReals) break;
        const union number start = number_of(type, 13), operand = number_of(type, -7);
        union number expected = start, before = {.wide = 0}, after = {.wide = 0};
        MPI_Reduce_local(&operand, &expected, 1, type, op);
        MPI_Accumulate(&start, 1, type, to, 0, 1, type, MPI_REPLACE, win);
        MPI_Fetch_and_op(&operand, &before, type, to, 0, op, win);
        MPI_Fetch_and_op(NULL, &after, type, to, 0, MPI_NO_OP, win);
        MPI_Win_flush(to, win);
        CHECK(before.wide == start.wide && after.wide == expected.wide);
    }
    MPI_Win_unlock(to, win);
    MPI_Win_free(&win);
    free(mine);
}

static void use_window(struct window* window, MPI_Aint base) {
    window->bases = blank(sizeof base * ranks);
    MPI_Allgather(&base, 1, MPI_AINT, window->bases, 1, MPI_AINT, WORLD);
    for (enum epoch epoch = kFence; epoch < kEpochs; ++epoch) put_and_get(window, epoch);
    put_strided(window);
    accumulate(window);
    contend(window);
    free(window->bases);
}

static void created_window(void) {
    struct window window = {.bytes = blank(kWindowBytes)};
    MPI_Win_create(window.bytes, kWindowBytes, 1, MPI_INFO_NULL, WORLD, &window.win);
    use_window(&window, 0);
    MPI_Win_free(&window.win);
    CHECK(is_untouched(window.bytes + kWindowBytes, kGuardBytes));
    free(window.bytes);
}

static void allocated_window(void) {
    struct window window;
    MPI_Win_allocate(kWindowBytes, 1, MPI_INFO_NULL, WORLD, (void*)&window.bytes, &window.win);
    use_window(&window, 0);
    MPI_Win_free(&window.win);
}

static void dynamic_window(void) {
    struct window window = {.bytes = blank(kWindowBytes)};
    MPI_Aint base = 0;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.win);
    MPI_Win_attach(window.win, window.bytes, kWindowBytes);
    MPI_Get_address(window.bytes, &base);
    use_window(&window, base);
    MPI_Win_detach(window.win, window.bytes);
    MPI_Win_free(&window.win);
    CHECK(is_untouched(window.bytes + kWindowBytes, kGuardBytes));
    free(window.bytes);
}

static void shared_window(void) {
    MPI_Comm node;
    int me = 0, members = 0, unit = 0;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &me);
    MPI_Comm_size(node, &members);
    const int next = (me + 1) % members;
    MPI_Win win;
    MPI_Aint size = 0;
    unsigned char *mine = NULL, *theirs = NULL;
    MPI_Win_allocate_shared(kWindowBytes, 1, MPI_INFO_NULL, node, (void*)&mine, &win);
    MPI_Win_shared_query(win, next, &size, &unit, (void*)&theirs);
    CHECK(size >= kWindowBytes);
    unsigned char* in = blank(kWindowBytes);
    MPI_Win_fence(0, win);
    fill(mine, kWindowBytes, me, 0);
    MPI_Win_fence(0, win);
    MPI_Get(in, kWindowBytes, MPI_BYTE, next, 0, kWindowBytes, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    CHECK(holds(theirs, kWindowBytes, next, 0) && received(in, kWindowBytes, next, 0));
    MPI_Win_free(&win);
    MPI_Comm_free(&node);
    free(in);
}

static const struct {
    const char* name;
    void (*run)(void);
    int has_partners;
} kSections[] = {
    {"sizes", sizes, 1},
    {"wildcards", wildcards, 0},
    {"order", order, 1},
    {"probes", probes, 1},
    {"cancels", cancels, 1},
    {"synchronous", synchronous, 1},
    {"truncation", truncation, 1},
    {"datatypes", datatypes, 1},
    {"flood", flood, 1},
    {"collectives", collectives, 0},
    {"threads", threads, 1},
    {"operators", operators, 1},
    {"created-window", created_window, 1},
    {"allocated-window", allocated_window, 1},
    {"dynamic-window", dynamic_window, 1},
    {"shared-window", shared_window, 0},
    {"created-swap", created_swap, 0},
    {"allocated-swap", allocated_swap, 0},
};

static void run_section(int index, int distance) {
    section = kSections[index].name;
    to = (rank + distance) % ranks;
    from = (rank + ranks - distance) % ranks;
    kSections[index].run();
    MPI_Barrier(WORLD);
}

static void hold_until(const char* file) {
    if (rank == 0) puts("holding");
    fflush(stdout);
    // The last barrier may still need this rank to call MPI.
    for (int found = 0; access(file, F_OK) != 0; usleep(20000)) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char** argv) {
    const char* hold = NULL;
    int word = 1;
    for (; word < argc; ++word) {
        if (strcmp(argv[word], "--small") == 0) {
            small = 1;
        } else if (strncmp(argv[word], "--hold=", strlen("--hold=")) == 0) {
            hold = argv[word] + strlen("--hold=");
        } else {
            break;
        }
    }
    int chosen[COUNT(kSections)], wanted_level = MPI_THREAD_SINGLE;
    for (int i = 0; i < COUNT(kSections); ++i) chosen[i] = word == argc;
    for (; word < argc; ++word) {
        int i = 0;
        while (i < COUNT(kSections) && strcmp(argv[word], kSections[i].name) != 0) ++i;
        if (i == COUNT(kSections)) {
            fprintf(stderr, "traffic: there is no section %s\n", argv[word]);
            return 2;
        }
        chosen[i] = 1;
    }
    // An MPI takes other paths when it has no threads to fear, so ask only if they will run.
    for (int i = 0; i < COUNT(kSections); ++i) {
        if (chosen[i] && kSections[i].run == threads) wanted_level = MPI_THREAD_MULTIPLE;
    }

    MPI_Init_thread(&argc, &argv, wanted_level, &thread_level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(ranks >= 2);
    for (int i = 0; i < COUNT(kSections); ++i) {
        if (!chosen[i]) continue;
        run_section(i, 1);
        if (kSections[i].has_partners && ranks >= 4) run_section(i, ranks / 2);
        if (rank == 0) printf("ok %s\n", section);
        fflush(stdout);
    }
    if (hold) hold_until(hold);
    MPI_Finalize();
    if (rank == 0) printf("ok ranks=%d\n", ranks);
    return 0;
}
