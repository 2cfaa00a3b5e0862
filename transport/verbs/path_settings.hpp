// What a site or a user may choose about the path through the fabric, from BERTH_VERBS_*.
#pragma once

#include "common/environment.hpp"
#include "transport/fault.hpp"

namespace berth::transport::verbs {

struct PathSettings {
    static constexpr int kAny = -1;

    int port = kAny;
    int gid_index = kAny;
    int pkey_index = 0;
    int service_level = 0;
    int traffic_class = 0;
    // 268 ms for each of 7 tries, so a connection breaks after about two seconds of silence.
    int timeout = 16;
    // Seconds that the port may be down. Training a link and a sweep of the subnet manager can
    // take tens of them.
    int port_grace = 60;
};

// kInvalid, naming the variable, if one is not a number in its range. An empty one is unset.
FaultOr<PathSettings> read_path_settings(const Environment& environment);

}  // namespace berth::transport::verbs
