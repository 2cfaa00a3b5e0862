// The claim hook for OPX, which opens the HFI without libpsm2. It is a hooking provider of
// libfabric's, which FI_HOOK names. libfabric shows it each fabric that opens, and it leaves all
// but OPX's alone. There it stands in front of the calls that make and close endpoints, so messages
// never pass through it. Every decision is the keeper's, and without an answer a call goes through
// as it is.

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/claim/process.h"

// A copy of one of OPX's tables of calls. A later libfabric's may be longer than this header's.
#define TABLE_OF(type)      \
    struct {                \
        const type* real;   \
        union {             \
            type ours;      \
            void* room[64]; \
        };                  \
    }

// Fills the copy, if it is the first of its kind. False for an object with another table.
#define COPY(table, ops)                                                    \
    ((table).real == NULL && (ops)->size <= sizeof(table).room              \
         ? (memcpy(&(table).ours, (table).real = (ops), (ops)->size), true) \
         : (table).real == (ops))

// Whoever has the mutex next tells the keeper of these.
static int untold_closes;

// It guards all that follows. The tables do not change once an object has them.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct claim_link keeper;
static struct claim_packet packet;
static bool is_started;
static bool can_share;
static TABLE_OF(struct fi_ops_fabric) fabric_calls;
static TABLE_OF(struct fi_ops_domain) domain_calls;
static TABLE_OF(struct fi_ops) endpoint_calls, scalable_calls;

// OPX reads its variables only when an endpoint is enabled, so they stay until the next request.
static struct claim_packet undo;

static void tell_closes(void) {
    for (int left = __atomic_exchange_n(&untold_closes, 0, __ATOMIC_RELAXED); left > 0; --left) {
        packet.size = 0;
        claim_add(&packet, BERTH_FIELD_CALL, BERTH_CALL_CLOSE);
        claim_tell(&keeper, &packet);
    }
}

static void note_close(void) {
    __atomic_add_fetch(&untold_closes, 1, __ATOMIC_RELAXED);
}

static void begin_request(const char* call) {
    tell_closes();
    packet.size = 0;
    claim_add(&packet, BERTH_FIELD_CALL, call);
    claim_add(&packet, BERTH_FIELD_LIBRARY, BERTH_LIBRARY_OPX);
    claim_add(&packet, BERTH_FIELD_SHARES, can_share ? "1" : "0");
    claim_add_caller(&packet, true);
    claim_add_environment(&packet, NULL);
}

static int close_endpoint(struct fid* endpoint) {
    const bool is_scalable = endpoint->ops == &scalable_calls.ours;
    const int error = (is_scalable ? scalable_calls.real : endpoint_calls.real)->close(endpoint);
    if (error != 0) return error;
    // An exit handler may close while another endpoint waits for its answer.
    note_close();
    if (pthread_mutex_trylock(&mutex) == 0) {
        tell_closes();
        pthread_mutex_unlock(&mutex);
    }
    return 0;
}

static bool claim(void) {
    pthread_mutex_lock(&mutex);
    claim_apply(&undo, NULL);
    undo.size = 0;
    begin_request(BERTH_CALL_OPEN);
    const char* key = getenv("FI_OPX_UUID");
    claim_add_key(&packet, key, key != NULL ? strlen(key) : 0);
    if (!claim_ask(&keeper, &packet)) packet.size = 0;
    const bool may_open = !claim_fails(&packet);
    if (may_open) claim_apply(&packet, &undo);
    pthread_mutex_unlock(&mutex);
    return may_open;
}

// Has the keeper hear when the endpoint closes, or at once that there is none.
static int watch(int error, struct fid_ep** endpoint, bool is_scalable) {
    pthread_mutex_lock(&mutex);
    __typeof__(endpoint_calls)* calls = is_scalable ? &scalable_calls : &endpoint_calls;
    if (error != 0) {
        note_close();
    } else if (COPY(*calls, (*endpoint)->fid.ops)) {
        calls->ours.close = close_endpoint;
        (*endpoint)->fid.ops = &calls->ours;
    }
    tell_closes();
    pthread_mutex_unlock(&mutex);
    return error;
}

static int open_endpoint(struct fid_domain* domain, struct fi_info* info, struct fid_ep** endpoint,
                         void* context) {
    if (!claim()) return -FI_EBUSY;
    return watch(domain_calls.real->endpoint(domain, info, endpoint, context), endpoint, false);
}

static int open_scalable(struct fid_domain* domain, struct fi_info* info, struct fid_ep** endpoint,
                         void* context) {
    if (!claim()) return -FI_EBUSY;
    return watch(domain_calls.real->scalable_ep(domain, info, endpoint, context), endpoint, true);
}

static int open_domain(struct fid_fabric* fabric, struct fi_info* info, struct fid_domain** domain,
                       void* context) {
    const int error = fabric_calls.real->domain(fabric, info, domain, context);
    pthread_mutex_lock(&mutex);
    if (error == 0 && COPY(domain_calls, (*domain)->ops)) {
        domain_calls.ours.endpoint = open_endpoint;
        domain_calls.ours.scalable_ep = open_scalable;
        (*domain)->ops = &domain_calls.ours;
    }
    pthread_mutex_unlock(&mutex);
    return error;
}

// A vendor's build may be ahead of its number, so libfabric is asked whether OPX has the setting.
// The handle is never closed, so that the tables stay where they were copied from.
static bool has_sharing(struct fi_provider* opx) {
    void* libfabric = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
    __typeof__(fi_param_get)* get = libfabric != NULL ? dlsym(libfabric, "fi_param_get") : NULL;
    int value = 0;
    return get != NULL ? get(opx, "context_sharing", &value) != -FI_ENOENT
                       : opx->fi_version >= FI_VERSION(2, 2);
}

// The key that this answer may set stays, as OPX reads it for each domain.
static int hook_fabric(struct fi_fabric_attr* attributes, struct fid_fabric** fabric, void* core) {
    struct fi_provider* provider = core;
    *fabric = attributes->fabric;
    if (strcmp(provider->name, "opx") != 0) return 0;
    pthread_mutex_lock(&mutex);
    if (fabric_calls.real == NULL) can_share = has_sharing(provider);
    if (COPY(fabric_calls, (*fabric)->ops)) {
        fabric_calls.ours.domain = open_domain;
        (*fabric)->ops = &fabric_calls.ours;
    }
    if (!is_started) {
        begin_request(BERTH_CALL_INIT);
        claim_add_control_port(&packet);
        is_started = claim_ask(&keeper, &packet);
        if (is_started) claim_apply(&packet, NULL);
    }
    pthread_mutex_unlock(&mutex);
    return 0;
}

// libfabric takes a provider with no getinfo for a hook.
__attribute__((visibility("default"))) struct fi_provider* fi_prov_ini(void) {
    static struct fi_provider hook = {.version = FI_VERSION(1, 0),
                                      .fi_version = FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
                                      .name = "ofi_hook_berth",
                                      .fabric = hook_fabric};
    return &hook;
}
