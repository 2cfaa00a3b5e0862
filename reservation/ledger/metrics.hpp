// Metrics for node_exporter's textfile collector.
#pragma once

#include <optional>

#include "reservation/ledger/decision.hpp"
#include "reservation/ledger/ledger.hpp"

namespace berth {

// Rewrites the policy's metrics file, if it has one, and counts `decision` if there is one. The
// ledger's lock guards the counters, which live in the state folder.
Result<> update_metrics(const Policy& policy, const std::vector<Device>& devices,
                        const Decision* decision);

}  // namespace berth
