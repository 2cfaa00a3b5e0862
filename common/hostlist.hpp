// Slurm's notation for a list of hosts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace berth {

inline constexpr size_t kMaxHosts = 1'000'000;

// "n[08-10],io" is n08, n09, n10 and io.
Result<std::vector<std::string>> expand_hostlist(std::string_view text, size_t limit = kMaxHosts);

// The reverse, for neighbours that differ in their last number. The order is kept.
std::string compress_hostlist(const std::vector<std::string>& names);

// Takes what comes before the first comma outside brackets off `text`.
std::string_view take_item(std::string_view& text);

}  // namespace berth
