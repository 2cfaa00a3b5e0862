// Slurm's view of a node, from slurm.conf or from the controller.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth::cli {

// The KEY=VALUE words of a line, by key in lower case. The first of each counts, since scontrol
// ends its lines with free text.
using ConfValues = std::map<std::string, std::string, std::less<>>;
ConfValues settings_in(std::string_view line);

struct SlurmNode {
    std::string name;
    std::vector<std::string> other_names;  // NodeHostname, NodeAddr and BcastAddr.
    int sockets = 1;
    int cores = 0;  // 0: slurm.conf does not say.
    int threads = 1;
    int schedulable_cores = 0;
    Amounts gres;            // By name, over all types.
    std::string partitions;  // With commas. Only the controller says.
};

SlurmNode slurm_node_from(const ConfValues& settings);

// Fails at once if no controller answers, where any other question would be tried for 10 s.
Result<> ping_controller();

// These ask the controller, through scontrol.
Result<std::vector<SlurmNode>> ask_for_nodes();
Result<std::string> ask_for_default_partition();

// The jobs that have the node, whether they run or are suspended. It asks through squeue.
Result<std::set<uint32_t>> ask_for_jobs_on(const std::string& node);

}  // namespace berth::cli
