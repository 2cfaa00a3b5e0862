// What a node has found, and the lines in which srun carries it. Pure functions.
//
// srun mixes its tasks' output with its own and the task prolog's, and keeps only short lines
// whole. So each line is short, and says whose it is:
//
//     berth-stacks-1 NODE busy      about once a second
//     berth-stacks-1 NODE HEX       a piece of the encoded report
//     berth-stacks-1 NODE end
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/stacks/groups.hpp"
#include "cli/stacks/ranks.hpp"

namespace berth::stacks {

struct Part {
    Source source;
    std::vector<Group> groups;
    BERTH_FIELDS(source, groups)
};

using Report = std::vector<Part>;

// "3" for the component "3+1" of a heterogeneous step, and for "3".
inline std::string whole_step(const std::string& step) {
    return step.substr(0, step.find('+'));
}

std::string heartbeat_line(const std::string& node);
std::string report_lines(const std::string& node, const Report& report);

// Puts together the lines of one srun.
class ReportReader {
  public:
    // False for a line that is not a node's. A report that is whole is added to `reports`.
    bool read(std::string_view line, std::map<std::string, Report>& reports);

  private:
    std::map<std::string, std::string, std::less<>> pieces_;
};

}  // namespace berth::stacks
