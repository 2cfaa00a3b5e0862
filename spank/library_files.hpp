// What users and sites have set in the configuration files of UCX, libfabric, PSM3, NCCL and Open
// MPI. A variable of Berth's would override those. Only a task reads them, as the job's user.
#pragma once

#include <string>

#include "common/environment.hpp"

namespace berth::spank {

// Those settings, by the names of their variables. The libraries are not known before they load, so
// it looks under `etc`, and beside each folder of the user's PATH and LD_LIBRARY_PATH and of the
// program's own `run_path`.
Environment settings_in_files(const Environment& user, const std::string& etc = "/etc",
                              const std::string& run_path = "");

}  // namespace berth::spank
