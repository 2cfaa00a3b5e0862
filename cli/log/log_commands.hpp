// `berth explain` and `berth report`, from their arguments to their answers.
#pragma once

#include <string>
#include <vector>

#include "cli/output.hpp"
#include "common/result.hpp"
#include "reservation/planner/policy.hpp"

namespace berth::cli {

struct LogArguments {
    std::vector<std::string> files;
    std::string step;   // explain's
    std::string since;  // report's, as are the next two
    std::string until;
    bool all = false;
    bool json = false;
};

// Lines that cannot be read are counted on stderr.
Result<Answer> run_explain(const LogArguments& arguments, const Policy& policy);
Result<Answer> run_report(const LogArguments& arguments, const Policy& policy);

}  // namespace berth::cli
