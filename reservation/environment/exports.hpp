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
// `index` is the task's place on the node, if the step's tasks may be ranks themselves.
Exports launcher_exports(const LauncherCap& cap, std::optional<int> index, const Environment& user);

// The libraries that open an HFI.
enum class HfiLibrary { psm2, opx };

// What `library` should find as one rank of a claim opens an endpoint. Each variable that it reads
// then is set or unset, whatever Berth exported earlier or a launcher forwarded from another node.
Exports opening_exports(const Grant& grant, size_t seat, Environment user,
                        HfiLibrary library = HfiLibrary::psm2);

// Changes those so that the rank joins sharing group number `group` with `sharers` ranks in all, on
// an HFI of `contexts` contexts. Left alone, libpsm2 numbers every launch's groups from 0.
void steer_to_group(Edits& opening, int group, int sharers, int contexts);

// A job key, in each library's terms.
Environment key_variables(const std::string& key);

std::string override_note(std::string_view name, std::string_view value);

// Every variable of another library that Berth may set.
std::vector<std::string> library_variables();

}  // namespace berth
