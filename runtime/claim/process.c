#include "runtime/claim/process.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool is_named(const char* path, const char* start) {
    const char* slash = strrchr(path, '/');
    return strncmp(slash != NULL ? slash + 1 : path, start, strlen(start)) == 0;
}

static bool is_hook(const char* path) {
    return is_named(path, "libpsm2.so") || is_named(path, "libhook_noop-fi.so");
}

// Open MPI opens an endpoint for its OFI BTL first, and another for its messages. Nothing in the
// call tells the two apart, nor an MPI from another program, but the libraries that it comes from.
bool claim_add_caller(struct claim_packet* request, bool in_libfabric) {
    void* frames[32];
    const int count = backtrace(frames, sizeof frames / sizeof *frames);
    const char* caller = in_libfabric ? BERTH_CALLER_LIBFABRIC : "";
    bool is_known = false;
    bool is_direct = true;
    for (int i = 0; i < count && !is_known; ++i) {
        Dl_info object;
        if (dladdr(frames[i], &object) == 0 || is_hook(object.dli_fname)) continue;
        const char* path = object.dli_fname;
        if (is_direct && (is_named(path, "libfabric") || is_named(path, "libpsmx2-fi"))) {
            caller = BERTH_CALLER_LIBFABRIC;
            continue;
        }
        const bool is_btl = is_named(path, "mca_btl_ofi") || is_named(path, "libopen-pal");
        if (is_direct && is_btl && *caller != '\0') caller = BERTH_CALLER_OFI_BTL;
        is_direct = false;
        is_known = is_btl || is_named(path, "libmpi") || is_named(path, "mca_") ||
                   is_named(path, "libberth");
    }
    claim_add(request, BERTH_FIELD_CALLER, caller);
    if (!is_known) claim_add(request, BERTH_FIELD_UNKNOWN, "1");
    return *caller != '\0';
}

void claim_add_key(struct claim_packet* request, const void* key, size_t size) {
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < size; ++i) hash = (hash ^ ((const unsigned char*)key)[i]) * 16777619U;
    char digits[16];
    snprintf(digits, sizeof digits, "%u", hash);
    claim_add(request, BERTH_FIELD_KEY, digits);
}

// Before MPICH 4.2, Hydra opens another port for ranks that are spawned. That release also brought
// this option.
static bool keeps_one_port(long proxy) {
    static const char kOption[] = "memory-alloc-kinds";
    char path[64];
    snprintf(path, sizeof path, "/proc/%ld/exe", proxy);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const size_t size = (size_t)lseek(file, 0, SEEK_END);
    void* program = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (program == MAP_FAILED) return false;
    const bool has_option = memmem(program, size, kOption, sizeof kOption) != NULL;
    munmap(program, size);
    return has_option;
}

static bool add_control_port_of(struct claim_packet* request, long pid) {
    static const char kOption[] = "\0--control-port";
    char words[1024];
    snprintf(words, sizeof words, "/proc/%ld/cmdline", pid);
    FILE* file = fopen(words, "re");
    if (file == NULL) return false;
    const size_t size = fread(words, 1, sizeof words - 1, file);
    fclose(file);
    words[size] = '\0';
    const char* option = memmem(words, size, kOption, sizeof kOption);
    if (option == NULL || strstr(words, "pmi_proxy") == NULL) return false;
    if (keeps_one_port(pid)) claim_add(request, BERTH_FIELD_CONTROL_PORT, option + sizeof kOption);
    return true;
}

void claim_add_control_port(struct claim_packet* request) {
    long pid = getenv("PMI_FD") != NULL || getenv("PMI_PORT") != NULL ? getppid() : 0;
    for (int i = 0; i < kClaimMostAncestors && pid > 1 && !add_control_port_of(request, pid); ++i)
        pid = claim_parent_of(pid);
}

void claim_apply(const struct claim_packet* changes, struct claim_packet* reversal) {
    for (const char* word = NULL; (word = claim_next(changes, word)) != NULL;) {
        if (*word != kClaimSet && *word != kClaimUnset) continue;
        const size_t length = strcspn(word, "=");
        char marked[128];
        snprintf(marked, sizeof marked, "%.*s", (int)length, word);
        const char* name = marked + 1;
        if (reversal != NULL) {
            const char* before = getenv(name);
            marked[0] = before != NULL ? kClaimSet : kClaimUnset;
            claim_add(reversal, marked, before != NULL ? before : "");
        }
        if (*word == kClaimSet && word[length] == '=') {
            setenv(name, word + length + 1, 1);
        } else {
            unsetenv(name);
        }
    }
}

bool claim_fails(const struct claim_packet* answer) {
    for (const char* word = NULL; (word = claim_next(answer, word)) != NULL;) {
        if (*word == kClaimFail) return true;
    }
    return false;
}
