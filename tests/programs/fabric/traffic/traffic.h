// What the sections share. traffic.c describes the program.
#pragma once

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define WORLD MPI_COMM_WORLD

enum { kGuardBytes = 64, kUntouched = 0xEE, kThreads = 4 };

extern int rank, ranks, small, thread_level;
extern const char* section;
extern int to, from;  // This rank sends to `to`, and receives from `from`.

// One size for each way in which a message travels: empty, inline, eager and by rendezvous.
static const int kKinds[] = {0, 8, 3000, 20000, 150000};
enum { kLargestKind = 150000 };

// checks.c
_Noreturn void fail(const char* file, int line, const char* what);
int scaled(int full, int reduced);
unsigned char byte_of(int owner, int serial, size_t offset);
void fill(unsigned char* bytes, size_t size, int owner, int serial);
int holds(const unsigned char* bytes, size_t size, int owner, int serial);
int is_untouched(const unsigned char* bytes, size_t size);
void* blank(size_t size);
unsigned char* message(size_t size, int serial);
// Whether a buffer from blank() holds that message, and nothing after it.
int received(const unsigned char* bytes, size_t size, int sender, int serial);
int describes(const MPI_Status* status, int source, int tag, int size);
MPI_Datatype strided(int blocks, int block, int stride);
// Whether `in` holds the blocks of a message, each `gap` further apart than they were sent.
int holds_blocks(const unsigned char* in, size_t blocks, size_t block, size_t sent_stride,
                 size_t gap, int sender, int serial);

// A send under way, which owns its buffer.
struct send {
    MPI_Request request;
    unsigned char* bytes;
};

struct send start_send(int size, int serial, int peer, int tag, MPI_Comm comm);
void finish_sends(struct send* sends, int count);
void expect(int size, int serial, int peer, int tag, MPI_Comm comm);

// messages.c
void sizes(void);
void wildcards(void);
void order(void);
void probes(void);
void cancels(void);
void synchronous(void);
void truncation(void);
void datatypes(void);
void flood(void);
void persistent(void);

// process.c
void forks(void);
void signals(void);

// collectives.c
void collectives(void);
void threads(void);

// windows.c
void operators(void);
void created_window(void);
void allocated_window(void);
void dynamic_window(void);
void shared_window(void);
void created_swap(void);
void allocated_swap(void);
