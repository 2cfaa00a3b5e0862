// Slurm's two notations for counts: one for each node, and one for each GRES.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace berth {

struct CountRun {
    int count = 0;
    int nodes = 1;  // How many nodes in a row have that count.
    bool operator==(const CountRun&) const = default;
};

// "2(x3),1" is three nodes with 2 and then one with 1. The limit is kMaxHosts nodes in all.
Result<std::vector<CountRun>> parse_count_runs(std::string_view text);

// No count is read as more, so that one can be multiplied by the ranks that share a context.
inline constexpr int kMaxGresCount = 1 << 26;
// Far above the kinds of device in any node. Later names are left out.
inline constexpr size_t kMaxGresNames = 1024;

// A count for each name, over all of its types. It reads a node's "gpu:a100:4(S:0,1),hfi:32" and a
// job's "gpu:a100:2(IDX:0-1),hfi(CNT:4)". A count may end in K, and is 1 when it is left out. The
// list ends at a bracket that is not closed.
std::map<std::string, int> parse_gres(std::string_view text);

// A job's GRES request, such as "gres:gpu:2,gres:hfi:4", with the count of `name` made 0. Empty if
// the request does not name it.
std::string gres_without(std::string_view request, const std::string& name);

}  // namespace berth
