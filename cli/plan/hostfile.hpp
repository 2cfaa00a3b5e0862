// Lists of hosts, in the forms of Slurm, Open MPI and Hydra. One file may mix them.
//
//     n0    n0*4    n[0-3],io      Slurm: a rank for each mention
//     n0 slots=4 max_slots=8       Open MPI
//     n0:4 user=ann                Hydra
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/hostlist.hpp"
#include "common/result.hpp"

namespace berth::cli {

// The largest jobs have a few million ranks. kMaxHosts bounds the mentions of hosts.
inline constexpr size_t kMaxHostfileBytes = 64 << 20;
inline constexpr int kMaxRanks = 4'000'000;

// One mention of a host.
struct Host {
    std::string name;
    std::optional<int> ranks;  // Nothing where the file gives no count.
    std::optional<int> most;   // max_slots

    bool operator==(const Host&) const = default;
};

// An error starts with the number of its line.
Result<std::vector<Host>> parse_hostfile(std::string_view text);
Result<std::vector<Host>> read_hostfile(const std::string& path);

enum class HostfileFormat { slurm, openmpi, hydra };

// Every host must have its count. Open MPI refuses a host that comes twice, and so does Hydra under
// Slurm. So their forms have each host's total, and ranks are then numbered host by host.
std::string hostfile_text(const std::vector<Host>& hosts, HostfileFormat format);

}  // namespace berth::cli
