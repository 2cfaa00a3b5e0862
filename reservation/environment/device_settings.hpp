// Whether a user's own variables keep MPI off a kind of device. Each speaks for one MPI only, and
// the program may use another. It then claims when it opens, so a wrong guess costs nothing.
#pragma once

#include "common/environment.hpp"

namespace berth {

bool keeps_off_hfi(const Environment& environment);
bool keeps_off_verbs(const Environment& environment);

// Whether the user's list of Open MPI's BTLs leaves the OFI one in, and whether it asks for it by
// name.
bool allows_ofi_btl(const Environment& environment);
bool names_ofi_btl(const Environment& environment);

// Whether the user has told libfabric to use its psm2 provider.
bool insists_on_ofi_psm2(const Environment& environment);

// Whether the user has asked libfabric, or an MPI, for that library by name.
bool names_psm2(const Environment& environment);
bool names_opx(const Environment& environment);

// Whether libfabric is to use Berth's provider and no other. The MPI then takes what libberth does.
bool names_berth_provider(const Environment& environment);

// The variable that rules out Open MPI's way to libfabric, or allows one that it prefers. Or null.
const char* open_mpi_choice_against_ofi(const Environment& environment);

}  // namespace berth
