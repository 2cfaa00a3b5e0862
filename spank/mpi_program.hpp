// Tells an MPI program from others, by the libraries that its file names.
#pragma once

#include <string>

namespace berth::spank {

// Whether `command`, found as a shell would on `path`, is linked to an MPI library and to no PMI
// library of Slurm's, which needs no server. A script, or a file that cannot be read, is not.
bool needs_pmi_server(const std::string& command, const std::string& path);

}  // namespace berth::spank
