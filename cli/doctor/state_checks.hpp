// Whether the plugin can write its ledger, its log and its metrics. No check waits for long.
#pragma once

#include "cli/doctor/finding.hpp"
#include "cli/site/site.hpp"
#include "reservation/inventory/inventory.hpp"

namespace berth::cli {

// As slurmd's user, this also rewrites the metrics, which otherwise change only with a step.
Findings check_state(const Site& site, const std::vector<Device>& devices);

// An error if the state folder hangs.
std::optional<Finding> check_state_answers(const Site& site);

}  // namespace berth::cli
