// Metrics for node_exporter's textfile collector.
#pragma once

#include <functional>
#include <optional>

#include "reservation/ledger/decision.hpp"
#include "reservation/ledger/ledger.hpp"

namespace berth {

// Rewrites the policy's metrics file, if it has one, and counts `decision` if there is one. The
// counters live in the state folder, under a lock of their own, for which this may wait for ever.
// `refresh` runs under that lock, so that the last writer has the newest counts.
Result<> update_metrics(const Policy& policy, std::vector<Device> devices, const Decision* decision,
                        const std::function<void(std::vector<Device>&)>& refresh = {});

std::string metrics_lock_path(const Policy& policy);

}  // namespace berth
