/* libberth: endpoints that stay within a job step's grant. See libberth(7).
 *
 * Every call that can fail returns a berth_status, and berth_last_error() then says why. No call
 * ends the process. Each call is marked with its thread safety:
 *
 *   [any thread]   It may run in several threads at once.
 *   [one thread]   One thread at a time for each endpoint. Different endpoints are independent.
 *   [collective]   Every rank calls it, in the same order, from one thread at a time.
 *
 * Within one major version, calls and constants are only added. A structure that the caller makes
 * or gives room for, with no size beside it, never changes.
 * The others may grow at the end, and the call that returns one then gets a new symbol
 * version, so that a program never reads past what an older library gives.
 */
#ifndef BERTH_H
#define BERTH_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef enum berth_status {
    BERTH_OK = 0,
    BERTH_PENDING = 1,         /* From berth_test(): not finished yet. */
    BERTH_ERR_TIMEOUT = 2,     /* The time ran out. The operation goes on. */
    BERTH_ERR_INVALID = 3,     /* A bad argument or environment variable. */
    BERTH_ERR_OVER_GRANT = 4,  /* More than the grant allows. berth_error has the numbers. */
    BERTH_ERR_EXHAUSTED = 5,   /* The device, the system or a stated limit refused. */
    BERTH_ERR_UNAVAILABLE = 6, /* No such device, library or PMIx server. */
    BERTH_ERR_UNREACHABLE = 7, /* Two ranks have no transport in common. */
    BERTH_ERR_PEER_DEAD = 8,   /* A peer has died, or one on this node has closed. */
    BERTH_ERR_TRUNCATED = 9,   /* The buffer holds only the beginning of the message. */
    BERTH_ERR_CANCELLED = 10,
    BERTH_ERR_SYSTEM = 11, /* Any other failure of a system call or library. */
    BERTH_ERR_DENIED = 12  /* A one-sided request is outside its region, or not allowed there. */
} berth_status;

typedef enum berth_resource {
    BERTH_RESOURCE_NONE = 0,
    BERTH_RESOURCE_PSM2_ENDPOINTS = 1,
    BERTH_RESOURCE_QUEUE_PAIRS = 2,
    BERTH_RESOURCE_VERBS_OBJECTS = 3
} berth_resource;

typedef struct berth_error {
    berth_status status;
    const char* message; /* For a person. Never NULL. */
    /* With BERTH_ERR_OVER_GRANT: `requested` more were needed while `in_use` of `granted` were
     * taken. */
    berth_resource resource;
    int64_t requested;
    int64_t in_use;
    int64_t granted;
} berth_error;

/* The latest failure in the calling thread, valid until its next one. [any thread] */
const berth_error* berth_last_error(void);

/* Such as "BERTH_ERR_TIMEOUT". [any thread] */
const char* berth_status_name(berth_status status);

/* The library's version, such as "0.1.0". [any thread] */
const char* berth_version(void);

/* ---- The job and its grant ---- */

typedef struct berth_job berth_job;

/* Joins the job through PMIx and reads the grant. It waits for no other rank, and keeps no device
 * open. A process with no launcher is a job of one rank. All callers in a process get the same job,
 * and share its grant. Fails with INVALID or UNAVAILABLE. [any thread] */
berth_status berth_init(berth_job** job);

/* Undoes one berth_init(). The last one fails with INVALID while an endpoint or a native handle is
 * open. NULL is allowed. [any thread] */
berth_status berth_finalize(berth_job* job);

/* This process's rank, and how many the job has. [any thread] */
int berth_rank(const berth_job* job);
int berth_size(const berth_job* job);

/* This rank's part of the step's grant. Pointers last as long as the job. */
typedef struct berth_grant {
    int reserved;       /* 0: no grant and no claim, so this is a modest budget from the devices. */
    int psm2_endpoints; /* Each takes a context, or a share of one, on every rail. */
    int hfi_rails;
    int context_sharers; /* Ranks on its context, itself included. 0 if it has none. */
    int queue_pairs;
    int verbs_objects;        /* 0: there is no limit. */
    const char* verbs_device; /* "" if there is none. */
    int oversubscribed;       /* Whether the grant has ranks sharing CPUs. */
    int cpu_count;
    const int* cpus; /* OS processor numbers. None without a grant. */
    int progress_cpu_count;
    const int* progress_cpus; /* The step's CPUs that no rank is bound to. */
    const char* path;         /* The node's grant as a JSON file, or "". */
} berth_grant;

/* [any thread] */
const berth_grant* berth_get_grant(const berth_job* job);

/* ---- Endpoints ---- */

typedef struct berth_endpoint berth_endpoint;

/* Opens an endpoint that reaches the matching endpoint of every rank. If it fails in one rank, it
 * fails in all, with that rank's reason: OVER_GRANT, EXHAUSTED, UNAVAILABLE, UNREACHABLE, INVALID
 * or SYSTEM. It may change the environment for a moment, as libpsm2 does. [collective] */
berth_status berth_endpoint_open(berth_job* job, berth_endpoint** endpoint);

/* Delivers what finished sends have left buffered, drops unfinished requests, and frees the
 * endpoint, whatever it returns. In a job of several nodes it waits until every rank has called it,
 * and ranks on other nodes are not told: after an error, abandon the endpoint instead. Fails with
 * PEER_DEAD. NULL is allowed. [collective] */
berth_status berth_endpoint_close(berth_endpoint* endpoint);

/* Frees an endpoint and waits for no other rank, for a rank that is giving up. What it has sent may
 * be lost, and the launcher will count its exit as a death. NULL is allowed. [one thread] */
void berth_endpoint_abandon(berth_endpoint* endpoint);

/* The transports that the whole job uses, such as "shm,psm2", or "self". [any thread] */
const char* berth_transports(const berth_endpoint* endpoint);

/* "self", "shm", "psm2", "verbs" or "tcp". NULL if there is no such rank. [any thread] */
const char* berth_peer_transport(const berth_endpoint* endpoint, int peer);

typedef struct berth_counters {
    /* The whole process, native handles included. */
    uint64_t psm2_endpoints;
    uint64_t queue_pairs;
    uint64_t verbs_objects;
    /* This endpoint, now. */
    uint64_t connections;
    uint64_t address_handles;
    uint64_t memory_regions;
    uint64_t registered_bytes;
    uint64_t memory_bytes; /* Its own memory, and its share of the node's. */
    uint64_t pending_requests;
    uint64_t unexpected_messages; /* Those that libpsm2 holds are left out. */
    uint64_t sleeps_when_idle;    /* 1 if waits sleep at once, and 0 if they spin. */
    /* This endpoint, since it was opened. */
    uint64_t evictions;
    uint64_t retransmissions;
} berth_counters;

/* `size` is sizeof *counters. With no endpoint, only the process is counted. With one, `job` may be
 * NULL. [one thread] */
berth_status berth_get_counters(const berth_job* job, berth_endpoint* endpoint,
                                berth_counters* counters, size_t size);

/* ---- Messages ----
 *
 * A receive matches a message if their sources agree and their tags differ in no bit of `mask`.
 * Of two messages from one rank that a receive matches, it takes the one that was sent first.
 * Messages move only while some call on the endpoint is running.
 */

#define BERTH_ANY_SOURCE (-1)
#define BERTH_MAX_TAG UINT64_C(0x7fffffffffffffff)
#define BERTH_EXACT_TAG BERTH_MAX_TAG /* The mask that compares the whole tag. */
#define BERTH_ANY_TAG UINT64_C(0)     /* The mask that compares none of it. */
#define BERTH_FOREVER INT64_MAX       /* The timeout that never ends. A negative one counts as 0. */

typedef struct berth_request berth_request;

/* How a request ended. */
typedef struct berth_completion {
    berth_status status;
    int peer;      /* A receive's real source. */
    uint64_t tag;  /* The message's. */
    size_t length; /* The message's whole length, even if it was truncated. */
} berth_completion;

/* Start a send or a receive. The buffer is the library's until the request has been collected by
 * berth_test() or a wait. A send may not finish until its receive has started. They fail only with
 * INVALID or EXHAUSTED: any other failure comes with the request. [one thread] */
berth_status berth_isend(berth_endpoint* endpoint, int peer, uint64_t tag, const void* data,
                         size_t size, berth_request** request);
berth_status berth_irecv(berth_endpoint* endpoint, int source, uint64_t tag, uint64_t mask,
                         void* buffer, size_t size, berth_request** request);

/* Waits for a request, for at most `timeout_us` microseconds. After TIMEOUT it is still in flight.
 * Otherwise it is freed, *request is set to NULL, and the result is the request's: OK, TRUNCATED,
 * CANCELLED, PEER_DEAD, EXHAUSTED or SYSTEM. `completion` may be NULL. [one thread] */
berth_status berth_wait(berth_endpoint* endpoint, berth_request** request, int64_t timeout_us,
                        berth_completion* completion);

/* The same with no waiting, and PENDING in place of TIMEOUT. [one thread] */
berth_status berth_test(berth_endpoint* endpoint, berth_request** request,
                        berth_completion* completion);

/* Waits for `count` requests, where a NULL one counts as OK. After TIMEOUT none is freed. Otherwise
 * all are, and the result is that of the first that failed. `completions` may be NULL. [one thread]
 */
berth_status berth_wait_all(berth_endpoint* endpoint, size_t count, berth_request** requests,
                            int64_t timeout_us, berth_completion* completions);

/* A receive that no message has matched will end as CANCELLED. Any other request goes on. Either
 * way it must still be collected. [one thread] */
berth_status berth_cancel(berth_endpoint* endpoint, berth_request* request);

/* Start a request and wait for it, with no timeout. [one thread] */
berth_status berth_send(berth_endpoint* endpoint, int peer, uint64_t tag, const void* data,
                        size_t size);
berth_status berth_recv(berth_endpoint* endpoint, int source, uint64_t tag, uint64_t mask,
                        void* buffer, size_t size, berth_completion* completion);

/* Moves what can move now, for a rank that has no request to wait for. [one thread] */
berth_status berth_progress(berth_endpoint* endpoint);

/* Returns when every rank has called it. After TIMEOUT, the next call goes on with the same
 * barrier. Once it has failed with PEER_DEAD it always does. [one thread, in every rank] */
berth_status berth_barrier(berth_endpoint* endpoint, int64_t timeout_us);

/* ---- Endpoints that open alone ----
 *
 * Such an endpoint needs no launcher and no berth_init(), and waits for no other process. It
 * numbers its peers as it learns of them, and is its own peer 0. All calls on an endpoint apply,
 * but for berth_barrier(). Closing it waits at most 5 s, for what it has sent to leave.
 */

enum {
    /* Every rank of this launch opens one. They may then share a PSM2 context, open no device if
     * they are all on one node, name each other by rank, and report a stall together. */
    BERTH_AS_RANK = 1,
    /* It carries an MPI's traffic, as --berth-fabric asked. */
    BERTH_FOR_MPI = 2
};

/* It stays within the process's grant or claim. `transports` takes the place of BERTH_TRANSPORTS,
 * and may be NULL. Without BERTH_AS_RANK, it opens PSM2 only if one of the two names it. Fails with
 * OVER_GRANT, EXHAUSTED, UNAVAILABLE, INVALID or SYSTEM. [any thread] */
berth_status berth_endpoint_open_alone(unsigned flags, const char* transports,
                                       berth_endpoint** endpoint);

/* It holds a secret: whoever has an endpoint's address can send to it, and nobody else. */
typedef struct berth_address {
    unsigned char bytes[63];
} berth_address;

#define BERTH_SELF 0

/* The endpoint's own with BERTH_SELF, or a peer's. [one thread] */
berth_status berth_get_address(const berth_endpoint* endpoint, int peer, berth_address* address);

/* Gives the number for an address, which is the same each time, and sends nothing. The peer need
 * not add this endpoint: the first message brings the sender's address with it. Fails with INVALID
 * for bytes that are no address, and with UNREACHABLE or EXHAUSTED. [one thread] */
berth_status berth_add_peer(berth_endpoint* endpoint, const void* address, size_t size, int* peer);

/* ---- Posted requests, for a runtime with a loop of its own ----
 *
 * These work on any endpoint. A tag has all 64 bits here. A lane is a second, short tag, which
 * keeps a program's layers apart. The calls above send and receive in lane 0, and see no tag above
 * BERTH_MAX_TAG.
 *
 * A posted request has a `user` pointer, and is collected by berth_wait_any(). With `request`,
 * which may be NULL, it can be cancelled or waited for until then. Its bytes are in `count`
 * buffers. The array need not outlast the call, and more than one buffer costs a copy. Posting
 * fails only with INVALID or EXHAUSTED.
 */

#define BERTH_MAX_LANE 4095U
#define BERTH_MAX_PARTS 1024U
#define BERTH_TRY_SEND_BYTES 192U

typedef struct berth_envelope {
    int peer;
    uint32_t lane;
    uint64_t tag;
    uint64_t immediate; /* It reaches the receiver, and no filter looks at it. */
} berth_envelope;

typedef struct berth_filter {
    int source; /* Or BERTH_ANY_SOURCE. */
    uint16_t lane;
    uint16_t ignored_lane_bits;
    uint64_t tag;
    uint64_t mask; /* The bits of the tag that must agree. */
} berth_filter;

typedef struct berth_event {
    void* user;
    berth_status status;
    berth_envelope envelope; /* For a receive, the message's, with its source as `peer`. */
    size_t length;           /* The message's whole length, even if it was truncated. */
} berth_event;

/* Sends at most BERTH_TRY_SEND_BYTES with no request, or returns PENDING and sends nothing. Make
 * progress before the next try. Fails with INVALID or PEER_DEAD. [one thread] */
berth_status berth_try_send(berth_endpoint* endpoint, const berth_envelope* envelope,
                            const void* data, size_t size);

enum { BERTH_SYNCHRONOUS = 1 /* The send finishes only once a receive has matched it. */ };

/* [one thread] */
berth_status berth_post_send(berth_endpoint* endpoint, const berth_envelope* envelope,
                             const struct iovec* parts, size_t count, unsigned flags, void* user,
                             berth_request** request);
berth_status berth_post_recv(berth_endpoint* endpoint, const berth_filter* filter,
                             const struct iovec* parts, size_t count, void* user,
                             berth_request** request);

typedef struct berth_message berth_message;

/* Describes the message that such a receive would take now, or returns PENDING. With `claim`, no
 * other receive or probe will see that message, and it must be given to berth_post_claimed().
 * Either pointer may be NULL. Fails with INVALID or PEER_DEAD. [one thread] */
berth_status berth_probe(berth_endpoint* endpoint, const berth_filter* filter, berth_event* found,
                         berth_message** claim);
berth_status berth_post_claimed(berth_endpoint* endpoint, berth_message* message,
                                const struct iovec* parts, size_t count, void* user,
                                berth_request** request);

/* Frees up to `room` posted requests that have finished, oldest first, and describes them. Only the
 * last event of a call can be a failure, and berth_last_error() then says why. If there is none it
 * returns TIMEOUT, or PENDING for a timeout of 0. [one thread] */
berth_status berth_wait_any(berth_endpoint* endpoint, berth_event* events, size_t room,
                            size_t* count, int64_t timeout_us);

/* For a caller that has polled in vain, and will poll again. If others need the CPU it yields, or
 * with `may_sleep` sleeps until a message comes, for 32 ms at most, or up to 1 s where many ranks
 * share each CPU. It also lets the endpoint report a stall. [one thread] */
berth_status berth_idle(berth_endpoint* endpoint, int may_sleep);

/* Gives a descriptor for poll(), which becomes readable when there is something to do or to
 * collect. Call this last before each poll(), and berth_wait_any() with a timeout of 0 after it.
 * The number never changes. Do not read or close it. [one thread] */
berth_status berth_arm(berth_endpoint* endpoint, int* fd);

/* ---- One-sided requests ----
 *
 * The target's endpoint serves them while some call on it is running. Those of one endpoint take
 * effect at a target in the order posted, and each finishes once it has. One that is not wholly
 * within a region that allows it finishes as DENIED, and changes nothing.
 */

enum {
    BERTH_MAY_READ = 1,
    BERTH_MAY_WRITE = 2,
    BERTH_OWN_KEY = 4 /* *key is the caller's choice. Otherwise it is set to a random one. */
};

/* Lets every peer that knows the key use these bytes. Nothing is pinned. Fails with INVALID if the
 * key is taken, or EXHAUSTED. [one thread] */
berth_status berth_register(berth_endpoint* endpoint, void* start, size_t size, unsigned flags,
                            uint64_t* key);

/* Denies further requests, and waits for those under way. After TIMEOUT the bytes are still in use:
 * call it again. [one thread] */
berth_status berth_deregister(berth_endpoint* endpoint, uint64_t key, int64_t timeout_us);

typedef struct berth_target {
    int peer;
    uint64_t key;
    uint64_t offset; /* From the region's start. */
} berth_target;

/* [one thread] */
berth_status berth_post_read(berth_endpoint* endpoint, const berth_target* target,
                             const struct iovec* parts, size_t count, void* user,
                             berth_request** request);
berth_status berth_post_write(berth_endpoint* endpoint, const berth_target* target,
                              const struct iovec* parts, size_t count, void* user,
                              berth_request** request);

enum {
    BERTH_ATOMIC_READ = 0,
    BERTH_ATOMIC_SWAP = 1,
    BERTH_ATOMIC_COMPARE_SWAP = 2,
    BERTH_ATOMIC_ADD = 3,
    BERTH_ATOMIC_AND = 4,
    BERTH_ATOMIC_OR = 5,
    BERTH_ATOMIC_XOR = 6
};

typedef struct berth_atomic {
    unsigned op;
    unsigned width; /* 4 or 8 bytes. The integer must be aligned to it. */
    uint64_t operand;
    uint64_t expected; /* For BERTH_ATOMIC_COMPARE_SWAP. */
} berth_atomic;

/* It is atomic with the target's own atomic instructions too. `before` gets the old value, in
 * `width` bytes, and may be NULL. Any but READ needs both rights. [one thread] */
berth_status berth_post_atomic(berth_endpoint* endpoint, const berth_target* target,
                               const berth_atomic* atomic, void* before, void* user,
                               berth_request** request);

/* ---- Native handles, for a protocol of your own. They count against the same grant. ---- */

struct psm2_ep;
struct ibv_context;
struct ibv_pd;
struct ibv_qp;
struct ibv_qp_init_attr;

typedef struct berth_psm2 {
    struct psm2_ep* ep; /* A psm2_ep_t, with the job's key. Its matched queue is all yours. */
    uint64_t epid;
} berth_psm2;

/* Fails with OVER_GRANT, EXHAUSTED, UNAVAILABLE or SYSTEM. Ranks that share a context must all
 * open it. It may change the environment for a moment. Close it here, not with psm2_ep_close().
 * [any thread] */
berth_status berth_psm2_open(berth_job* job, const berth_psm2** psm2);
berth_status berth_psm2_close(const berth_psm2* psm2);

typedef struct berth_verbs {
    struct ibv_context* context;
    struct ibv_pd* pd;
    int port;
    int gid_index;
} berth_verbs;

/* Opens the granted device. Fails with OVER_GRANT, EXHAUSTED, UNAVAILABLE or SYSTEM. Closing
 * destroys the queue pairs that are left. [any thread] */
berth_status berth_verbs_open(berth_job* job, const berth_verbs** verbs);
berth_status berth_verbs_close(const berth_verbs* verbs);

/* ibv_create_qp() and ibv_destroy_qp(), counted. Creating fails with OVER_GRANT or EXHAUSTED.
 * [any thread] */
berth_status berth_verbs_create_qp(const berth_verbs* verbs, struct ibv_qp_init_attr* attributes,
                                   struct ibv_qp** qp);
berth_status berth_verbs_destroy_qp(const berth_verbs* verbs, struct ibv_qp* qp);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
