// A grant or a launcher's cap as environment, in each library's own terms.
#pragma once

#include <string>
#include <vector>

#include "reservation/environment/marks.hpp"
#include "reservation/planner/grant.hpp"
#include "reservation/planner/launcher.hpp"

namespace berth {

struct Exports {
    Edits edits;
    std::vector<std::string> notes;  // One for each of the user's settings that had to give way.
};

// `user` is the step's environment without Berth's own variables.
Exports rank_exports(const Grant& grant, size_t local_index, const Environment& user);
Exports launcher_exports(const LauncherCap& cap, const Environment& user);

// Every variable of another library that Berth may set.
std::vector<std::string> library_variables();

}  // namespace berth
