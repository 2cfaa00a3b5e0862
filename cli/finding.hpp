// One result of `berth doctor`.
#pragma once

#include <string>
#include <vector>

namespace berth::cli {

// An error means that steps fail on this node, or that Berth does not do as the site asked.
enum class Level { ok, warning, error };

struct Finding {
    Level level = Level::ok;
    std::string check;  // A fixed word, for scripts and --skip.
    std::string message;
    std::vector<std::string> fix;  // Lines. Those that start with spaces are to be copied.
};

}  // namespace berth::cli
