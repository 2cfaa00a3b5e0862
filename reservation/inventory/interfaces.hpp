// A node's IP interfaces, which TCP and RoCE use.
#pragma once

#include <string>
#include <vector>

namespace berth {

struct Interface {
    std::string name;
    std::string address;
    std::string network;  // Such as "10.1.0.0/16".
    bool running = true;
    // It leads to no other node, and they may well have the same address: a bridge for containers
    // or virtual machines, or the link to the node's own management controller.
    bool host_only = false;
    bool bridge = false;
    int mbps = 0;  // 0: not known.

    // Whether `host` is an address on its network.
    bool reaches(const std::string& host) const;
};

// Those that are up, but for loopback, each with its first IPv4 address or else a global IPv6 one.
// It leaves `host_only`, `bridge` and `mbps` unset. None, if the kernel does not say.
std::vector<Interface> read_interfaces();

// The same, with all that `sysfs`/class/net tells.
std::vector<Interface> describe_interfaces(std::vector<Interface> interfaces,
                                           const std::string& sysfs = "/sys");

}  // namespace berth
