// The variables by which a spawned step learns what it is.
#pragma once

namespace berth::pmi {

// For its srun: "NUMBER PARENT FOLDER", the spawn's number, the parent's id and their contact
// folder.
inline constexpr const char* kSpawnedBy = "BERTH_SPAWNED_BY";

// For berth-exec in each task.
inline constexpr const char* kExecProgram = "BERTH_EXEC_PROGRAM";
inline constexpr const char* kExecFolder = "BERTH_EXEC_FOLDER";
inline constexpr const char* kExecArgument = "BERTH_EXEC_ARGUMENT_";  // And a number, from 0.

}  // namespace berth::pmi
