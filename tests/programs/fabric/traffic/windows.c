// One-sided calls.
#include "traffic.h"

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

void created_swap(void) {
    struct window window = {.bytes = blank(kWindowBytes)};
    MPI_Win_create(window.bytes, kWindowBytes, 1, MPI_INFO_NULL, WORLD, &window.win);
    swap_in(&window);
    MPI_Win_free(&window.win);
    free(window.bytes);
}

void allocated_swap(void) {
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
void operators(void) {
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

void created_window(void) {
    struct window window = {.bytes = blank(kWindowBytes)};
    MPI_Win_create(window.bytes, kWindowBytes, 1, MPI_INFO_NULL, WORLD, &window.win);
    use_window(&window, 0);
    MPI_Win_free(&window.win);
    CHECK(is_untouched(window.bytes + kWindowBytes, kGuardBytes));
    free(window.bytes);
}

void allocated_window(void) {
    struct window window;
    MPI_Win_allocate(kWindowBytes, 1, MPI_INFO_NULL, WORLD, (void*)&window.bytes, &window.win);
    use_window(&window, 0);
    MPI_Win_free(&window.win);
}

void dynamic_window(void) {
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

void shared_window(void) {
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
