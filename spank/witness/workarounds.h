// What must change inside a process, before its MPI starts, for that to run over the provider.
#pragma once

#include "spank/witness/loaded_mpi.h"

// `folder` is the provider's. `mpi` is null if the process has loaded none yet.
void prepare_for_provider(const char* folder, const struct mpi_facts* mpi);

// Tells the user of a fault of that MPI which the program may meet, and nothing can avoid.
void warn_of_known_faults(const struct mpi_facts* mpi);
