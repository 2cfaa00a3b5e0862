#include "runtime/claim/real_psm2.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <psm2.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIBRARY "libpsm2.so.2"

static psm2_error_t unavailable(void) {
    return PSM2_EP_NO_DEVICE;
}

// Each is one jump through a pointer, whatever its arguments. libpsm2 exists only for x86-64.
#define BERTH_FORWARD(name)                                                            \
    __attribute__((used)) void* berth_real_##name = (void*)unavailable;                \
    __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name \
            ":\nendbr64\njmp *berth_real_" #name "(%rip)\n.size " #name ", .-" #name   \
            "\n.popsection");
#include "psm2_functions.h"
#undef BERTH_FORWARD

static void forward(void* library, const char* name, void** pointer) {
    void* function = dlsym(library, name);
    if (function != NULL) *pointer = function;
}

// Null if what is there is this hook, or that of another installation.
static void* open_in(const char* folder, size_t length) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s/" LIBRARY, (int)length, folder, length == 0 ? "." : "");
    void* library = access(path, R_OK) == 0 ? dlopen(path, RTLD_LAZY | RTLD_NODELETE) : NULL;
    return library != NULL && dlsym(library, "berth_claim_hook") == NULL ? library : NULL;
}

static void* open_on_library_path(void) {
    void* library = NULL;
    for (const char* rest = getenv("LD_LIBRARY_PATH"); library == NULL && rest != NULL;) {
        const size_t length = strcspn(rest, ":;");
        library = open_in(rest, length);
        rest = rest[length] != '\0' ? rest + length + 1 : NULL;
    }
    return library;
}

// The loader's folders for an object: its RPATH, LD_LIBRARY_PATH, its RUNPATH, and the system's.
static Dl_serinfo* search_path_of(struct link_map* object) {
    Dl_serinfo size;
    if (object == NULL || dlinfo(object, RTLD_DI_SERINFOSIZE, &size) != 0) return NULL;
    Dl_serinfo* path = malloc(size.dls_size);
    if (path == NULL) return NULL;
    path->dls_size = size.dls_size;
    path->dls_cnt = size.dls_cnt;
    if (dlinfo(object, RTLD_DI_SERINFO, path) == 0) return path;
    free(path);
    return NULL;
}

static bool lists(const Dl_serinfo* path, const char* folder) {
    const Dl_serpath* entries = path != NULL ? path->dls_serpath : NULL;
    for (unsigned i = 0; path != NULL && i < path->dls_cnt; ++i) {
        if (strcmp(entries[i].dls_name, folder) == 0) return true;
    }
    return false;
}

static void* open_on_path(const Dl_serinfo* path, const Dl_serinfo* except) {
    const Dl_serpath* entries = path != NULL ? path->dls_serpath : NULL;
    void* library = NULL;
    for (unsigned i = 0; path != NULL && library == NULL && i < path->dls_cnt; ++i) {
        const char* folder = entries[i].dls_name;
        if (!lists(except, folder)) library = open_in(folder, strlen(folder));
    }
    return library;
}

static bool needs_psm2(const struct link_map* object) {
    ElfW(Addr) names = 0;
    for (const ElfW(Dyn)* entry = object->l_ld; entry != NULL && entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
    }
    // The loader makes the address absolute, unless the section is read-only.
    if (names < object->l_addr) names += object->l_addr;
    for (const ElfW(Dyn)* entry = object->l_ld; entry != NULL && entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == DT_NEEDED &&
            strcmp((const char*)names + entry->d_un.d_val, LIBRARY) == 0)
            return true;
    }
    return false;
}

// Asked for this name, the loader would answer with the hook. Its cache holds each path as text.
static void* open_from_cache(void) {
    const int file = open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC);
    struct stat status;
    const size_t size = file >= 0 && fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    char* const cache = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (file >= 0) close(file);
    if (cache == MAP_FAILED) return NULL;
    void* library = NULL;
    for (const char* at = cache;
         library == NULL &&
         (at = memmem(at, size - (size_t)(at - cache), "/" LIBRARY, sizeof "/" LIBRARY)) != NULL;
         ++at) {
        const char* before = memrchr(cache, '\0', (size_t)(at - cache));
        if (before != NULL) library = open_in(before + 1, (size_t)(at - before - 1));
    }
    munmap(cache, size);
    return library;
}

// In the loader's own order.
static void* open_real_psm2(void) {
    void* library = open_on_library_path();
    Dl_info info;
    struct link_map* hook = NULL;
    if (library != NULL || dladdr1((void*)unavailable, &info, (void**)&hook, RTLD_DL_LINKMAP) == 0)
        return library;
    struct link_map* user = hook;
    while (user != NULL && !needs_psm2(user)) user = user->l_prev;
    Dl_serinfo* common = search_path_of(hook);
    Dl_serinfo* its_own = search_path_of(user);
    library = open_on_path(its_own, common);
    if (library == NULL) library = open_from_cache();
    if (library == NULL) library = open_on_path(common, NULL);
    free(common);
    free(its_own);
    return library;
}

void* load_real_psm2(void) {
    void* library = open_real_psm2();
    if (library != NULL) {
#define BERTH_FORWARD(name) forward(library, #name, &berth_real_##name);
#include "psm2_functions.h"
#undef BERTH_FORWARD
    }
    dlerror();  // The program should not find the search's errors.
    return library;
}
