#include "spank/witness/loaded_mpi.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>

// MPICH's MPI_MAX_LIBRARY_VERSION_STRING. Open MPI's is 256.
enum { kVersionBytes = 8192 };

static bool is_mpi_library(const char* path) {
    const char* slash = strrchr(path, '/');
    const char* name = slash != NULL ? slash + 1 : path;
    return starts_with(name, "libmpi.so") || starts_with(name, "libmpich.so");
}

static int note_mpi_library(struct dl_phdr_info* object, size_t size, void* found) {
    (void)size;
    if (!is_mpi_library(object->dlpi_name)) return 0;
    *(const char**)found = object->dlpi_name;
    return 1;
}

// An interpreter loads it privately, so it is looked for by name.
void* loaded_mpi(void) {
    const char* path = NULL;
    dl_iterate_phdr(note_mpi_library, (void*)&path);
    return path != NULL ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

struct mpi_facts identify_mpi(void* mpi) {
    int (*get_version)(char*, int*) = dlsym(mpi, "PMPI_Get_library_version");
    char text[kVersionBytes + 1] = "";
    int length = 0;
    if (get_version == NULL || get_version(text, &length) != 0) text[0] = '\0';
    struct mpi_facts facts = {.family = starts_with(text, "Open MPI") ? kOpenMpi
                                        : starts_with(text, "Intel")  ? kIntelMpi
                                                                      : kMpich};
    char* device = strstr(text, "Device:");
    if (device == NULL) return facts;
    device += strlen("Device:");
    device += strspn(device, " \t");
    device[strcspn(device, "\n")] = '\0';
    // One with several netmods may name only the first.
    if (strstr(device, "ofi") == NULL && dlsym(mpi, "fi_getinfo") == NULL)
        snprintf(facts.device, sizeof facts.device, "%s", device);
    return facts;
}

bool is_called_by_mpi(void) {
    void* frames[32];
    const int count = backtrace(frames, sizeof frames / sizeof *frames);
    for (int i = 0; i < count; ++i) {
        Dl_info object;
        if (dladdr(frames[i], &object) != 0 && is_mpi_library(object.dli_fname)) return true;
    }
    return false;
}
