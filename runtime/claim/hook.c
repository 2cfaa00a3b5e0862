// The claim hook: a library named libpsm2.so.2, in a folder that Berth puts first on a task's
// LD_LIBRARY_PATH. Only programs that use PSM2 load it. It asks the step's keeper before libpsm2
// starts and before each endpoint opens, and sets the variables that it is told to. Every decision
// is the keeper's, and without an answer the call goes through as it is.

#include <dlfcn.h>
#include <psm2.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/claim/process.h"
#include "runtime/claim/real_psm2.h"

#define EXPORTED __attribute__((visibility("default")))
#define MULTI_EP "PSM2_MULTI_EP"

// By this, a hook tells another from the real library.
EXPORTED const char berth_claim_hook[] = BERTH_VERSION;

static __typeof__(psm2_init)* real_init;
static __typeof__(psm2_ep_open)* real_ep_open;
static __typeof__(psm2_ep_close)* real_ep_close;
static __typeof__(psm2_info_query)* real_info_query;

// Whoever has the mutex next tells the keeper of these.
static int untold_closes;

// It guards all that follows. libpsm2 never calls back into the hook while it is held.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct claim_link keeper;
static struct claim_packet packet;
static bool is_served;
static char multi_ep_at_load[16];

__attribute__((constructor)) static void load(void) {
    // libfabric sets it if nobody else has, and that is not the user's word.
    const char* multi_ep = getenv(MULTI_EP);
    snprintf(multi_ep_at_load, sizeof multi_ep_at_load, "%s", multi_ep != NULL ? multi_ep : "");
    void* library = load_real_psm2();
    if (library == NULL) return;
    real_init = dlsym(library, "psm2_init");
    real_ep_open = dlsym(library, "psm2_ep_open");
    real_ep_close = dlsym(library, "psm2_ep_close");
    real_info_query = dlsym(library, "psm2_info_query");
}

static void begin_request(const char* call) {
    packet.size = 0;
    claim_add(&packet, BERTH_FIELD_CALL, call);
}

static void tell_closes(void) {
    for (int left = __atomic_exchange_n(&untold_closes, 0, __ATOMIC_RELAXED); left > 0; --left) {
        begin_request(BERTH_CALL_CLOSE);
        claim_tell(&keeper, &packet);
    }
}

static void note_close(void) {
    __atomic_add_fetch(&untold_closes, 1, __ATOMIC_RELAXED);
}

// These changes stay, as the callers read the variables too.
EXPORTED psm2_error_t psm2_init(int* major, int* minor) {
    if (real_init == NULL) return PSM2_EP_NO_DEVICE;
    pthread_mutex_lock(&mutex);
    begin_request(BERTH_CALL_INIT);
    const bool by_libfabric = claim_add_caller(&packet, false);
    claim_add_environment(&packet, by_libfabric ? MULTI_EP : NULL);
    if (by_libfabric && multi_ep_at_load[0] != '\0') claim_add(&packet, MULTI_EP, multi_ep_at_load);
    const bool answered = claim_ask(&keeper, &packet);
    __atomic_store_n(&is_served, answered, __ATOMIC_RELAXED);
    if (answered) claim_apply(&packet, NULL);
    pthread_mutex_unlock(&mutex);
    return real_init(major, minor);
}

// These are taken back, so that the MPI and the program's children find what they had.
EXPORTED psm2_error_t psm2_ep_open(const psm2_uuid_t key, const struct psm2_ep_open_opts* options,
                                   psm2_ep_t* endpoint, psm2_epid_t* id) {
    static struct claim_packet undo;
    if (real_ep_open == NULL) return PSM2_EP_NO_DEVICE;
    pthread_mutex_lock(&mutex);
    tell_closes();
    begin_request(BERTH_CALL_OPEN);
    claim_add_caller(&packet, false);
    claim_add_key(&packet, key, key != NULL ? sizeof(psm2_uuid_t) : 0);
    claim_add_environment(&packet, NULL);
    if (!claim_ask(&keeper, &packet)) packet.size = 0;
    psm2_error_t error = PSM2_EP_DEVICE_FAILURE;
    if (!claim_fails(&packet)) {
        undo.size = 0;
        claim_apply(&packet, &undo);
        error = real_ep_open(key, options, endpoint, id);
        claim_apply(&undo, NULL);
        if (error != PSM2_OK) note_close();
    }
    tell_closes();
    pthread_mutex_unlock(&mutex);
    return error;
}

EXPORTED psm2_error_t psm2_ep_close(psm2_ep_t endpoint, int mode, int64_t timeout) {
    if (real_ep_close == NULL) return PSM2_EP_NO_DEVICE;
    const psm2_error_t error = real_ep_close(endpoint, mode, timeout);
    // Even a close that times out frees the context. An exit handler may close while one opens.
    note_close();
    if (pthread_mutex_trylock(&mutex) == 0) {
        tell_closes();
        pthread_mutex_unlock(&mutex);
    }
    return error;
}

// libfabric gives up when no context is free, though the rank may be about to join one that its
// launch has open, or be willing to wait.
EXPORTED psm2_error_t psm2_info_query(psm2_info_query_t query, void* answer, size_t count,
                                      psm2_info_query_arg_t* arguments) {
    if (real_info_query == NULL) return PSM2_EP_NO_DEVICE;
    const psm2_error_t error = real_info_query(query, answer, count, arguments);
    if (error == PSM2_OK && query == PSM2_INFO_QUERY_NUM_FREE_CONTEXTS &&
        __atomic_load_n(&is_served, __ATOMIC_RELAXED) && *(uint32_t*)answer == 0) {
        *(uint32_t*)answer = 1;
    }
    return error;
}
