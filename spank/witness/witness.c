// The witness: a library that --berth-fabric preloads, because an MPI that passes over libfabric
// loads nothing else of Berth's. It defines no function of any MPI.
//
// In rank 0 of an MPI program it tells the step's keeper that the rank has started, and that it
// exits. The keeper knows whether the provider was opened in between, and has the user told.

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/claim/client.h"
#include "spank/witness/loaded_mpi.h"
#include "spank/witness/workarounds.h"

static pid_t owner;  // A child of fork() is no rank.
static struct claim_link keeper;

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
    static const char* const kOwnPrefix[] = {
        [kOpenMpi] = "OMPI_MCA_", [kIntelMpi] = "I_MPI_", [kMpich] = "MPIR_CVAR_"};
    static struct claim_packet packet;
    packet.size = 0;
    claim_add(&packet, BERTH_FIELD_CALL, call);
    claim_add(&packet, BERTH_FIELD_PREFIX, kOwnPrefix[mpi->family]);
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
    // So a failed MPI_Init is told from a program that stops at its arguments.
    const bool has_tried = has_started || (status != 0 && is_called_by_mpi());
    const struct mpi_facts facts = identify_mpi(mpi);
    report(has_tried ? BERTH_CALL_MPI_EXIT : BERTH_CALL_MPI_UNUSED, &facts);
}

__attribute__((constructor)) static void load(void) {
    // A script that adds to LD_PRELOAD leaves this library there for steps without the option.
    const char* folder = getenv(BERTH_FABRIC_FOLDER);
    if (folder == NULL) return;
    void* mpi = loaded_mpi();
    const struct mpi_facts facts = mpi != NULL ? identify_mpi(mpi) : (struct mpi_facts){0};
    prepare_for_provider(folder, mpi != NULL ? &facts : NULL);
    if (!is_first_rank()) return;
    if (mpi != NULL) {
        report(BERTH_CALL_MPI_START, &facts);
        warn_of_known_faults(&facts);
    }
    owner = getpid();
    on_exit(report_exit, NULL);
}
