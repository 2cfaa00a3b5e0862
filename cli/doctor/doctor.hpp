// `berth doctor`: checks this node and its configuration, and compares the recorded nodes. It asks
// nothing of the controller and opens no device, so that it is quick and safe in a health check.
#pragma once

#include <string>
#include <vector>

#include "cli/doctor/finding.hpp"
#include "cli/output.hpp"
#include "cli/site/site.hpp"

namespace berth::cli {

struct DoctorArguments {
    std::vector<std::string> skip;
    std::vector<std::string> only;  // Empty: all.
    std::string inventory;          // Empty: the site's, if it has one.
    bool quiet = false;
    bool errors_only = false;
    bool json = false;
};

// A configuration that cannot be read is a finding like any other.
Findings examine(const Result<Site>& site, const DoctorArguments& arguments);

Answer doctor_answer(Findings findings, const DoctorArguments& arguments);

}  // namespace berth::cli
