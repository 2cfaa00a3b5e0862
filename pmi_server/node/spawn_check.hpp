// Settles where a spawn's programs are, so that a wrong name fails the call and not the new step.
#pragma once

#include "pmi_server/protocol/messages.hpp"

namespace berth::pmi {

// Makes each app's folder and program absolute. A relative folder starts from `caller_folder`. A
// program is looked for on the app's PATH or else on `path`, then in its folder, then in the
// caller's.
Result<> locate_programs(std::vector<App>& apps, const std::string& caller_folder,
                         const std::string& path);

}  // namespace berth::pmi
