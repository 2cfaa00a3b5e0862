// Reads plugstack.conf as its writer meant it, and notes where Slurm reads it otherwise.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/doctor/finding.hpp"
#include "common/result.hpp"

namespace berth::cli {

struct PluginLine {
    std::string place;  // FILE:LINE
    bool required = false;
    std::string path;
    std::vector<std::string> words;

    bool operator==(const PluginLine&) const = default;
};

struct Plugstack {
    std::optional<PluginLine> berth;  // The first line that loads spank_berth.so.
    std::vector<Finding> findings;
};

inline constexpr size_t kMaxPlugstackBytes = 1 << 20;

// Follows `include`. A missing file is an empty one, as it is to Slurm.
Result<Plugstack> read_plugstack(const std::string& path);

}  // namespace berth::cli
