// The witness: a library that --berth-fabric preloads, because an MPI that passes over libfabric
// loads nothing else of Berth's. It defines no function of any MPI.
//
// In rank 0 of an MPI program it tells the step's keeper that the rank has started, and that it
// exits. The keeper knows whether the provider was opened in between, and has the user told.

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/claim/client.h"

// MPICH's MPI_MAX_LIBRARY_VERSION_STRING. Open MPI's is 256.
enum { kVersionBytes = 8192 };

struct mpi_facts {
    const char* prefix;  // Of its own variables.
    char device[64];     // Such as "ch4:ucx", for an MPICH that was built without libfabric.
};

static pid_t owner;  // A child of fork() is no rank.
static struct claim_link keeper;

// ASan stops a program in which another library comes before its own.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
__attribute__((visibility("default"))) const char* __asan_default_options(void) {
    return "verify_asan_link_order=0";
}

static bool starts_with(const char* text, const char* prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// The script that sets up Intel MPI replaces the list, in a job's script and so after Berth.
static void keep_first_on_path(const char* folder) {
    const char* path = getenv("FI_PROVIDER_PATH");
    if (path == NULL) path = "";
    const char* order = path[0] == '@' ? "@" : "";
    path += strlen(order);
    const bool is_first = starts_with(path, folder) && strcspn(path, ":") == strlen(folder);
    char* longer = NULL;
    if (is_first || asprintf(&longer, "%s%s%s%s", order, folder, path[0] ? ":" : "", path) < 0)
        return;
    setenv("FI_PROVIDER_PATH", longer, 1);
    free(longer);
}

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

// Null if the process has none. An interpreter loads it privately, so it is looked for by name.
static void* loaded_mpi(void) {
    const char* path = NULL;
    dl_iterate_phdr(note_mpi_library, (void*)&path);
    return path != NULL ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

// The standard allows this call before MPI_Init.
static struct mpi_facts identify(void* mpi) {
    int (*get_version)(char*, int*) = dlsym(mpi, "PMPI_Get_library_version");
    char text[kVersionBytes + 1] = "";
    int length = 0;
    if (get_version == NULL || get_version(text, &length) != 0) text[0] = '\0';
    struct mpi_facts facts = {.prefix = starts_with(text, "Open MPI") ? "OMPI_MCA_"
                                        : starts_with(text, "Intel")  ? "I_MPI_"
                                                                      : "MPIR_CVAR_"};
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

// So a failed MPI_Init is told from a program that stops at its arguments.
static bool is_called_by_mpi(void) {
    void* frames[32];
    const int count = backtrace(frames, sizeof frames / sizeof *frames);
    for (int i = 0; i < count; ++i) {
        Dl_info object;
        if (dladdr(frames[i], &object) != 0 && is_mpi_library(object.dli_fname)) return true;
    }
    return false;
}

// By the nearest launcher's word. A process that none has started is a job of one rank.
static bool is_first_rank(void) {
    static const char* const kRanks[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK",
                                         "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof kRanks / sizeof *kRanks; ++i) {
        const char* rank = getenv(kRanks[i]);
        if (rank != NULL) return strcmp(rank, "0") == 0;
    }
    return true;
}

static void report(const char* call, const struct mpi_facts* mpi) {
    static const char* const kPrefixes[] = {"FI_PROVIDER", "I_MPI_FABRICS=", "I_MPI_OFI_",
                                            "MPIR_CVAR_",  "MVP_CH4_OFI_",   "OMPI_MCA_"};
    static struct claim_packet packet;
    packet.size = 0;
    claim_add(&packet, BERTH_FIELD_CALL, call);
    claim_add(&packet, BERTH_FIELD_PREFIX, mpi->prefix);
    claim_add(&packet, BERTH_FIELD_DEVICE, mpi->device);
    claim_add_variables(&packet, kPrefixes, sizeof kPrefixes / sizeof *kPrefixes, NULL);
    claim_ask(&keeper, &packet);
}

static void report_exit(int status, void* unused) {
    (void)unused;
    void* mpi = getpid() == owner ? loaded_mpi() : NULL;
    if (mpi == NULL) return;
    int (*initialized)(int*) = dlsym(mpi, "PMPI_Initialized");
    int has_started = 0;
    if (initialized != NULL) initialized(&has_started);
    const bool has_tried = has_started || (status != 0 && is_called_by_mpi());
    const struct mpi_facts facts = identify(mpi);
    report(has_tried ? BERTH_CALL_MPI_EXIT : BERTH_CALL_MPI_UNUSED, &facts);
}

// With its own shared memory off, Intel MPI reads a shared window that it never registered. MPICH
// obeys the cure too, so what a parent has set on a guess is taken back.
static void set_for_intel(bool is_intel) {
    const char* name = "MPIR_CVAR_CH4_OFI_ENABLE_RMA";
    const char* mark = "BERTH_FABRIC_SET_RMA";
    if (is_intel && getenv(name) == NULL) {
        setenv(name, "0", 1);
        setenv(mark, "1", 1);
    } else if (!is_intel && getenv(mark) != NULL) {
        if (getenv(name) != NULL && strcmp(getenv(name), "0") == 0) unsetenv(name);
        unsetenv(mark);
    }
}

// Whether the program itself, and not a library of its, has that in the name of a dynamic symbol.
static bool program_names(const char* text) {
    struct link_map* program = NULL;
    if (dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, (void*)&program) != 0) return false;
    ElfW(Addr) names = 0;
    size_t size = 0;
    for (const ElfW(Dyn)* entry = program->l_ld; entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
    }
    // The loader relocates that entry on most processors only.
    if (names < program->l_addr) names += program->l_addr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF gives addresses as numbers.
    return memmem((const void*)names, size, text, strlen(text)) != NULL;
}

// The fault is in pml/cm, Open MPI's only way to a provider's tagged messages, and may give no
// error.
static void warn_of_persistent_buffered_sends(void) {
    if (!program_names("MPI_Bsend_init") && !program_names("mpi_bsend_init")) return;
    fputs(
        "berth: warning: this program can call MPI_Bsend_init. Over any libfabric provider, Open "
        "MPI may send wrong data when such a request is started a second time. If the program "
        "does that, use --berth-fabric=no and OMPI_MCA_pml=ob1.\n",
        stderr);
}

__attribute__((constructor)) static void load(void) {
    // A script that adds to LD_PRELOAD leaves this library there for steps without the option.
    const char* folder = getenv(BERTH_FABRIC_FOLDER);
    if (folder == NULL) return;
    keep_first_on_path(folder);
    const bool is_first = is_first_rank();
    void* mpi = loaded_mpi();
    // An interpreter loads its MPI later. Intel's script sets this variable.
    bool is_intel = getenv("I_MPI_ROOT") != NULL;
    if (mpi != NULL) {
        const struct mpi_facts facts = identify(mpi);
        if (is_first) report(BERTH_CALL_MPI_START, &facts);
        if (is_first && strcmp(facts.prefix, "OMPI_MCA_") == 0) warn_of_persistent_buffered_sends();
        // MPI_Init would fail on a netmod that it does not have.
        if (facts.device[0] != '\0') unsetenv("MPIR_CVAR_CH4_NETMOD");
        is_intel = strcmp(facts.prefix, "I_MPI_") == 0;
    }
    set_for_intel(is_intel);
    owner = getpid();
    if (is_first) on_exit(report_exit, NULL);
}
