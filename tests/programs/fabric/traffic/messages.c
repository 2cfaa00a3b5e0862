// Point-to-point messages.
#include "traffic.h"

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

void sizes(void) {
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
void wildcards(void) {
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
void order(void) {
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

void probes(void) {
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

void cancels(void) {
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

void synchronous(void) {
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
void truncation(void) {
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

void datatypes(void) {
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
void flood(void) {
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

// Each round starts the same two requests, and then makes a buffered send.
void persistent(void) {
    int room = 2 * (kLargestKind + MPI_BSEND_OVERHEAD);
    void* buffer = malloc(room);
    for (int i = 0; i < COUNT(kKinds); ++i) {
        const int size = kKinds[i];
        unsigned char *out = blank(size), *in = blank(size);
        MPI_Request requests[2];
        MPI_Send_init(out, size, MPI_BYTE, to, 30, WORLD, &requests[0]);
        MPI_Recv_init(in, size, MPI_BYTE, from, 30, WORLD, &requests[1]);
        for (int round = 0; round < 2; ++round) {
            fill(out, size, rank, round);
            MPI_Startall(2, requests);
            for (int each = 0; each < 2; ++each) MPI_Wait(&requests[each], MPI_STATUS_IGNORE);
            CHECK(received(in, size, from, round));

            MPI_Buffer_attach(buffer, room);
            MPI_Bsend(out, size, MPI_BYTE, to, 31, WORLD);
            memset(out, 0, size);
            expect(size, round, from, 31, WORLD);
            MPI_Buffer_detach((void*)&buffer, &room);
        }
        for (int each = 0; each < 2; ++each) MPI_Request_free(&requests[each]);
        free(in);
        free(out);
    }
    free(buffer);
}
