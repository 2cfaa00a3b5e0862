// The job attribute with which Slurm's PMI-2 server describes the node's network.
#pragma once

#include <string>
#include <string_view>

namespace berth::pmi {

// Slurm's server answers alike whatever follows this.
inline constexpr std::string_view kNetworkInfoKey = "PMI_netinfo_of_task";

// "(n0,(eth0,IP_V4,10.0.0.1),(eth0,IP_V6,fe80::1%eth0))": the host's name, and as many of its
// addresses, other than loopback's, as fit in `limit` characters.
std::string network_info(size_t limit);

}  // namespace berth::pmi
