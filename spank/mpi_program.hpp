// Tells an MPI program from others, by the libraries that its file names.
#pragma once

#include <string>
#include <vector>

namespace berth::spank {

// Whether `command`, found as a shell would on `path`, is linked to an MPI library and to no PMI
// library of Slurm's, which needs no server. A script, or a file that cannot be read, is not.
bool needs_pmi_server(const std::string& command, const std::string& path);

// Whether an mpirun with these arguments starts an MPI program, and not a script around one.
bool starts_mpi_program(const std::vector<std::string>& arguments, const std::string& path);

}  // namespace berth::spank
