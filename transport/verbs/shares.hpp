// Divides what a rank may create among the three things that grow with its traffic. The rdma cgroup
// counts them all alike, so without shares one kind could starve the others.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace berth::transport::verbs {

// A protection domain, two completion queues, the receive queue, the buffers' memory region, the
// datagram queue pair and one address handle.
inline constexpr int64_t kLeastObjects = 7;

// Enough for the neighbours of most stencils and trees, and few enough for a device's cache.
inline constexpr int64_t kMostConnections = 16;
// Chunks of large messages: eight in each direction.
inline constexpr int64_t kMostRegions = 16;
// One for each port that a rank sends datagrams to, which is one for each node.
inline constexpr int64_t kMostAddressHandles = 1024;

struct Shares {
    size_t connections = 0;
    size_t regions = 0;
    size_t address_handles = 1;
};

// `queue_pairs` is at least 1, and `objects` at least kLeastObjects.
constexpr Shares divide(int64_t queue_pairs, int64_t objects) {
    int64_t spare = objects - kLeastObjects;
    const int64_t connections = std::min({queue_pairs - 1, kMostConnections, spare / 3});
    spare -= connections;
    const int64_t regions = connections == 0 ? 0 : std::min(kMostRegions, (spare + 1) / 2);
    spare -= regions;
    return {static_cast<size_t>(connections), static_cast<size_t>(regions),
            static_cast<size_t>(std::min(kMostAddressHandles, 1 + spare))};
}

}  // namespace berth::transport::verbs
