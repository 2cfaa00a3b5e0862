#include "spank/witness/workarounds.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

// ASan stops a program in which another library comes before its own.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
__attribute__((visibility("default"))) const char* __asan_default_options(void) {
    return "verify_asan_link_order=0";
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

void prepare_for_provider(const char* folder, const struct mpi_facts* mpi) {
    keep_first_on_path(folder);
    // MPI_Init would fail on a netmod that it does not have.
    if (mpi != NULL && mpi->device[0] != '\0') unsetenv("MPIR_CVAR_CH4_NETMOD");
    // An interpreter loads its MPI later. Intel's script sets this variable.
    set_for_intel(mpi != NULL ? mpi->family == kIntelMpi : getenv("I_MPI_ROOT") != NULL);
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
void warn_of_known_faults(const struct mpi_facts* mpi) {
    if (mpi->family != kOpenMpi) return;
    if (!program_names("MPI_Bsend_init") && !program_names("mpi_bsend_init")) return;
    fputs(
        "berth: warning: this program can call MPI_Bsend_init. Over any libfabric provider, Open "
        "MPI may send wrong data when such a request is started a second time. If the program "
        "does that, use --berth-fabric=no and OMPI_MCA_pml=ob1.\n",
        stderr);
}
