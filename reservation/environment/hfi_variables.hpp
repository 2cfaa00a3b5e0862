// The values of the variables that hold a rank to its HFI contexts, through libpsm2 or OPX.
#pragma once

#include "reservation/environment/subject.hpp"

namespace berth::variables {

bool has_only_shared_memory(const Subject& s);
bool avoids_psm2(const Subject& s);

Value psm2_cap(const Subject& s);
Value psm2_ranks_per_context(const Subject& s);
Value psm2_sharing(const Subject& s);
Value psm2_multi_ep(const Subject& s);
Value psm2_devices(const Subject& s);
Value psm2_unit(const Subject& s);
Value psm2_multirail(const Subject& s);
Value psm2_rail_map(const Subject& s);
Value hint_rank(const Subject& s);
Value hint_count(const Subject& s);

Value opx_unit(const Subject& s);
Value opx_port(const Subject& s);
Value opx_sharing(const Subject& s);
Value opx_sharers(const Subject& s);

Value key_as_uuid(const Subject& s);
Value key_for_open_mpi(const Subject& s);
Value open_mpi_btls(const Subject& s);

}  // namespace berth::variables
