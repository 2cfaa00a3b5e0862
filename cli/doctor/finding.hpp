// One result of `berth doctor`.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace berth::cli {

// An error means that steps fail on this node, or that Berth does not do as the site asked. The
// numbers are the exit status, and those of Nagios's checks.
enum class Level { ok = 0, warning = 1, error = 2 };

// Fixed words, for scripts and --skip.
inline constexpr std::array kChecks{"plugstack",  "policy",   "plugin",  "hook",          "devices",
                                    "contexts",   "gres",     "preempt", "oversubscribe", "ports",
                                    "controller", "memlock",  "ledger",  "log",           "metrics",
                                    "nodes",      "addresses"};

struct Finding {
    Level level = Level::ok;
    std::string check;
    std::string message;
    std::vector<std::string> fix;  // Lines. Those that start with spaces are to be copied.
};

using Findings = std::vector<Finding>;

}  // namespace berth::cli
