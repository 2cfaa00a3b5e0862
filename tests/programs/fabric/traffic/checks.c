// Making messages, and checking them.
#include "traffic.h"

void fail(const char* file, int line, const char* what) {
    fprintf(stderr, "FAILED: rank %d, %s, %s:%d: %s\n", rank, section, file, line, what);
    MPI_Abort(WORLD, 1);
    abort();
}

int scaled(int full, int reduced) {
    return small ? reduced : full;
}

unsigned char byte_of(int owner, int serial, size_t offset) {
    const uint32_t mixed = (uint32_t)offset + (uint32_t)owner * 7919U + (uint32_t)serial * 104729U;
    return (unsigned char)((mixed * 2654435761U) >> 24);
}

void fill(unsigned char* bytes, size_t size, int owner, int serial) {
    for (size_t i = 0; i < size; ++i) bytes[i] = byte_of(owner, serial, i);
}

int holds(const unsigned char* bytes, size_t size, int owner, int serial) {
    for (size_t i = 0; i < size; ++i) {
        if (bytes[i] == byte_of(owner, serial, i)) continue;
        fprintf(stderr, "rank %d: byte %zu of %zu is wrong in message %d of rank %d\n", rank, i,
                size, serial, owner);
        return 0;
    }
    return 1;
}

int is_untouched(const unsigned char* bytes, size_t size) {
    for (size_t i = 0; i < size; ++i) {
        if (bytes[i] != kUntouched) return 0;
    }
    return 1;
}

void* blank(size_t size) {
    void* bytes = malloc(size + kGuardBytes);
    CHECK(bytes);
    return memset(bytes, kUntouched, size + kGuardBytes);
}

unsigned char* message(size_t size, int serial) {
    unsigned char* bytes = blank(size);
    fill(bytes, size, rank, serial);
    return bytes;
}

int received(const unsigned char* bytes, size_t size, int sender, int serial) {
    return holds(bytes, size, sender, serial) && is_untouched(bytes + size, kGuardBytes);
}

int describes(const MPI_Status* status, int source, int tag, int size) {
    int count = -1;
    MPI_Get_count(status, MPI_BYTE, &count);
    if (status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size) return 1;
    fprintf(stderr, "rank %d: got source %d, tag %d and %d bytes, and expected %d, %d and %d\n",
            rank, status->MPI_SOURCE, status->MPI_TAG, count, source, tag, size);
    return 0;
}

struct send start_send(int size, int serial, int peer, int tag, MPI_Comm comm) {
    struct send send = {.bytes = message(size, serial)};
    MPI_Isend(send.bytes, size, MPI_BYTE, peer, tag, comm, &send.request);
    return send;
}

void finish_sends(struct send* sends, int count) {
    for (int i = 0; i < count; ++i) {
        MPI_Wait(&sends[i].request, MPI_STATUS_IGNORE);
        free(sends[i].bytes);
    }
}

void expect(int size, int serial, int peer, int tag, MPI_Comm comm) {
    unsigned char* in = blank(size);
    MPI_Status status;
    MPI_Recv(in, size, MPI_BYTE, peer, tag, comm, &status);
    CHECK(describes(&status, peer, tag, size) && received(in, size, peer, serial));
    free(in);
}

MPI_Datatype strided(int blocks, int block, int stride) {
    MPI_Datatype type;
    MPI_Type_vector(blocks, block, stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

int holds_blocks(const unsigned char* in, size_t blocks, size_t block, size_t sent_stride,
                 size_t gap, int sender, int serial) {
    for (size_t b = 0; b < blocks; ++b, in += sent_stride + gap) {
        for (size_t i = 0; i < block; ++i) {
            if (in[i] != byte_of(sender, serial, b * sent_stride + i)) return 0;
        }
        if (!is_untouched(in + block, sent_stride + gap - block)) return 0;
    }
    return 1;
}
