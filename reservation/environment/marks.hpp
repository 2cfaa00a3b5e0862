// Berth marks the variables that it exports, so that a step started from inside another can tell
// them from the user's own and compute them afresh.
//
// BERTH_EXPORTED lists each name with a hash of Berth's value. A value that Berth replaced is kept
// in BERTH_SAVED_name. Each export has an APPTAINERENV_ twin, which survives --cleanenv.
// Lists of libraries and their folders have none, as that would replace the container's own.
#pragma once

#include <string>
#include <vector>

#include "common/environment.hpp"

namespace berth {

struct Edits {
    Environment set;
    std::vector<std::string> unset;
};

// `environment` as it would be had Berth never touched it. What the user changed since, stays.
Environment without_exports(Environment environment);

// The user's own `environment` after `edits`, marked.
Environment with_exports(Environment environment, const Edits& edits);

// Open MPI 5's mpirun forwards PSM2's variables from its own node, and not the marks. These two
// send marks along in a variable that it takes for one of PSM2's, and take the marked values out.
void mark_for_forwarding(Edits& edits);
Environment without_forwarded(Environment user, const Environment& given);

// Adds the edit that puts `item` at the end of the list `name`, as `edits` would leave it.
void append_once(Edits& edits, const Environment& user, const char* name, const char* separator,
                 const std::string& item);

// Adds the edits that have libfabric load Berth's provider from `folder`. It comes first, because
// Intel MPI's libfabric passes over providers in any later folder.
void add_provider_folder(Edits& edits, const Environment& user, const std::string& folder);

// Adds the edits that put the claim hook's `folder` first on the library path of `user`, and have
// libfabric use the hook for OPX from there.
void add_hook(Edits& edits, const Environment& user, const std::string& folder);

}  // namespace berth
