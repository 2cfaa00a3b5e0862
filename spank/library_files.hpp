// What users and sites have set in the configuration files of UCX, libfabric, PSM3, NCCL and Open
// MPI. A variable of Berth's would override those. Only a task reads them, as the job's user.
#pragma once

#include <string>

#include "common/environment.hpp"

namespace berth::spank {

// Those settings, by the names of their variables. The libraries are not known before they load, so
// it looks under `etc`, and beside each folder of the user's PATH and LD_LIBRARY_PATH.
Environment settings_in_files(const Environment& user, const std::string& etc = "/etc");

// Whether a command, or a script among its first words, mentions a list of Open MPI's TCP
// interfaces.
bool command_names_interfaces(const std::vector<std::string>& command);

}  // namespace berth::spank
