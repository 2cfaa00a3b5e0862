// Reads the fields of a PMI-1 or PMI-2 spawn. Both number their lists in the keys, as in "arg1",
// and start a new program at "nprocs" or "subcmd".
#pragma once

#include "pmi_server/protocol/messages.hpp"
#include "pmi_server/wire/codec.hpp"

namespace berth::pmi {

// Adds the programs and the preput keys of one message to `spawn`.
Result<> read_spawn(Dialect dialect, const Fields& fields, Spawn& spawn);

// Applies one of MPI's info keys. Unknown keys are ignored, as MPI requires.
void apply_spawn_info(std::string_view key, std::string_view value, App& app, Spawn& spawn);

}  // namespace berth::pmi
