// The MPI library that this process has loaded, whichever it is.
#pragma once

#include <stdbool.h>
#include <string.h>

enum mpi_family { kOpenMpi, kIntelMpi, kMpich };

struct mpi_facts {
    enum mpi_family family;
    char device[64];  // Such as "ch4:ucx", for an MPICH that was built without libfabric.
};

static inline bool starts_with(const char* text, const char* prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// Its handle for dlsym(), or null if the process has none.
void* loaded_mpi(void);

// May be called before MPI_Init.
struct mpi_facts identify_mpi(void* mpi);

bool is_called_by_mpi(void);
