#include "cli/doctor/cluster_checks.hpp"

#include <algorithm>
#include <set>

#include "cli/output.hpp"
#include "common/hostlist.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

using NodeList = std::vector<std::string>;
using Make = std::map<const Inventory*, NodeList>;  // Nodes that are alike share an inventory.

constexpr size_t kMostFindingsOfAKind = 8;

// "n[0-3]", or its start if that is long.
std::string list_of(NodeList nodes) {
    constexpr size_t kMostBytes = 200;
    std::sort(nodes.begin(), nodes.end(), comes_before);
    std::string all = compress_hostlist(nodes);
    if (all.size() <= kMostBytes) return all;
    return fmt::format("{}... ({} nodes)", all.substr(0, all.rfind(',', kMostBytes)), nodes.size());
}

std::string who_has(const NodeList& nodes, const std::string& what) {
    return fmt::format("{} {} {}", list_of(nodes), nodes.size() == 1 ? "has" : "have", what);
}

// Only the odd nodes are named, so that they stand out.
std::string others_have(size_t count, const std::string& what) {
    return fmt::format("{} {} {}", count_of(static_cast<long long>(count), "other node"),
                       count == 1 ? "has" : "have", what);
}

constexpr const char* kWholeHfi = "an HFI";

// One thing that is compared, among the nodes that have it.
struct Aspect {
    enum Kind { contexts, ports, speed, subnet, names } kind = contexts;
    std::string subject;  // The link layer, or what the contexts belong to.
    // For a speed, the port's place from the fastest. For subnets and names, the count of ports,
    // since a node that lacks one has been named for that.
    size_t index = 0;

    auto operator<=>(const Aspect&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Trait {
    std::string text;
    std::optional<int> amount;  // Of what a node is better for having more.

    auto operator<=>(const Trait&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Holders {
    NodeList nodes;
    std::set<std::string> remarks;
};

struct LivePort {
    const Device* device = nullptr;
    Port port;
};

// Where some node's record has no ports, all that is not an HFI counts as one link layer.
constexpr const char* kAnyVerbs = "verbs";

std::map<std::string, std::vector<LivePort>> live_ports_of(const Inventory& node,
                                                           bool layers_known) {
    std::map<std::string, std::vector<LivePort>> ports;
    for (const Device& device : node.devices) {
        if (!device.active) continue;
        if (device.ports.empty() || (!device.hfi && !layers_known)) {
            ports[device.hfi ? kOmniPath : kAnyVerbs].push_back({&device});
            continue;
        }
        for (const Port& port : device.ports) {
            if (port.active) ports[port.fabric.link_layer].push_back({&device, port});
        }
    }
    return ports;
}

// Beside a faster fabric of another kind, a node's Ethernet ports are for management or storage.
bool runs_jobs_on_ethernet(const std::map<std::string, std::vector<LivePort>>& ports) {
    long long lead = 0;
    for (const auto& [layer, its] : ports) {
        for (const LivePort& each : its)
            lead += layer == kEthernet ? each.port.gbps : -each.port.gbps;
    }
    return ports.contains(kEthernet) && (ports.size() == 1 || lead > 0);
}

std::string down_ports_of(const Inventory& node) {
    std::vector<std::string> down;
    for (const Device& device : node.devices) {
        if (!device.active) down.push_back(device.name);
        for (const Port& port : device.ports) {
            if (device.active && !port.active)
                down.push_back(fmt::format("{}:{}", device.name, port.number));
        }
    }
    return down.empty() ? "" : join(down, ", ") + " down";
}

std::vector<std::string> fix_for(const Aspect& aspect, const Trait& usual) {
    switch (aspect.kind) {
        case Aspect::contexts:
            if (aspect.subject != kWholeHfi)
                return {
                    "Compare the driver's options in /etc/modprobe.d there and on another node."};
            return {
                "A step with as many ranks on each node is held to the fewest. Run `berth doctor` "
                "there,",
                "or put this in its /etc/modprobe.d/hfi1.conf, rebuild the initramfs, and reboot:",
                fmt::format("  options hfi1 num_user_contexts={}", usual.amount.value_or(0))};
        case Aspect::ports:
            return {
                "A step that includes it uses only what all of its nodes have. Check the card and "
                "its",
                "cable, or keep the node in a partition of its own."};
        case Aspect::speed:
            return {
                "The link may have come up with fewer lanes. Check its cable, and look there at:",
                "  grep . /sys/class/infiniband/*/ports/*/rate"};
        case Aspect::subnet:
            if (aspect.subject == kEthernet)
                return {"Check its address, unless the two networks are routed."};
            return {
                "Ranks on different subnets cannot reach each other. Check which switch it is "
                "plugged into."};
        case Aspect::names:
            return {
                "A setting that names a device, such as UCX_NET_DEVICES, cannot be right on both. "
                "Compare",
                "their cards, and their /etc/udev/rules.d/60-rdma-persistent-naming.rules."};
    }
    return {};
}

class Comparison {
  public:
    explicit Comparison(const Make& make) {
        bool layers_known = true;
        for (const auto& [node, names] : make) {
            for (const Device& device : node->devices)
                layers_known &= device.hfi || !device.ports.empty();
        }
        std::set<std::string> layers;
        size_t on_ethernet = 0;
        size_t all = 0;
        for (const auto& [node, names] : make) {
            const auto ports = live_ports_of(*node, layers_known);
            for (const auto& [layer, its] : ports) layers.insert(layer);
            on_ethernet += runs_jobs_on_ethernet(ports) ? names.size() : 0;
            all += names.size();
        }
        if (2 * on_ethernet < all) layers.erase(kEthernet);
        for (const auto& [node, names] : make) {
            add_contexts(*node, names);
            auto ports = live_ports_of(*node, layers_known);
            for (const std::string& layer : layers) add_ports(*node, names, layer, ports[layer]);
        }
    }

    void name_the_odd(Findings& found) const {
        for (const auto& [aspect, traits] : holders_) {
            // Of two that are as common, the better is taken for the usual one.
            const auto& [usual, most] =
                *std::max_element(traits.begin(), traits.end(), [](const auto& a, const auto& b) {
                    return std::pair(a.second.nodes.size(), a.first.amount) <
                           std::pair(b.second.nodes.size(), b.first.amount);
                });
            size_t all = 0;
            for (const auto& [trait, holders] : traits) all += holders.nodes.size();
            // Many sites have an IP network for each rack, or for each port.
            const bool is_routed = aspect.kind == Aspect::subnet && aspect.subject == kEthernet &&
                                   3 * most.nodes.size() < 2 * all;
            size_t named = 0;
            for (const auto& [trait, holders] : traits) {
                if (is_routed || trait == usual || trait.amount > usual.amount ||
                    ++named > kMostFindingsOfAKind)
                    continue;
                const std::string remarks =
                    some_of({holders.remarks.begin(), holders.remarks.end()}, 2);
                found.push_back({Level::warning, "nodes",
                                 fmt::format("{}{}, where {}", who_has(holders.nodes, trait.text),
                                             remarks.empty() ? "" : " (" + remarks + ")",
                                             others_have(most.nodes.size(), usual.text)),
                                 fix_for(aspect, usual)});
            }
        }
    }

  private:
    void add(const Aspect& aspect, const Trait& trait, const NodeList& names,
             const std::string& remark = "") {
        Holders& holders = holders_[aspect][trait];
        holders.nodes.insert(holders.nodes.end(), names.begin(), names.end());
        if (!remark.empty()) holders.remarks.insert(remark);
    }

    // Where contexts are for each port, a dead port is named as such, and not for its contexts.
    void add_contexts(const Inventory& node, const NodeList& names) {
        std::map<std::string, std::pair<int, std::string>> least;  // By what they belong to.
        const auto note = [&](const std::string& owner, int contexts, const Device& device) {
            const auto [at, is_new] = least.try_emplace(owner, contexts, device.name);
            if (contexts < at->second.first) at->second = {contexts, device.name};
        };
        for (const Device& device : node.devices) {
            if (!device.hfi) continue;
            const bool by_port = std::any_of(device.ports.begin(), device.ports.end(),
                                             [](const Port& port) { return port.contexts > 0; });
            if (!by_port) note(kWholeHfi, device.contexts, device);
            for (const Port& port : device.ports) {
                if (by_port && port.active) note("an HFI's port", port.contexts, device);
            }
        }
        for (const auto& [owner, fewest] : least) {
            add({Aspect::contexts, owner},
                {count_of(fewest.first, "context") + " on " + owner, fewest.first}, names,
                fewest.second);
        }
    }

    void add_ports(const Inventory& node, const NodeList& names, const std::string& layer,
                   std::vector<LivePort> ports) {
        const int count = static_cast<int>(ports.size());
        const std::string noun = fmt::format("live {} port", layer);
        add({Aspect::ports, layer}, {count == 0 ? "no " + noun : count_of(count, noun), count},
            names, down_ports_of(node));
        if (ports.empty()) return;

        std::stable_sort(ports.begin(), ports.end(), [](const LivePort& a, const LivePort& b) {
            return a.port.gbps > b.port.gbps;
        });
        std::set<std::string> devices;
        std::set<std::string> subnets;
        for (size_t p = 0; p < ports.size(); ++p) {
            const auto& [device, port] = ports[p];
            devices.insert(device->name);
            if (!port.fabric.subnet.empty()) subnets.insert(port.fabric.subnet);
            if (port.gbps == 0) continue;
            add({Aspect::speed, layer, p},
                {fmt::format("an {} link at {} Gbit/s", layer, port.gbps), port.gbps}, names,
                device->name);
        }
        const auto listed = [](const std::set<std::string>& words) {
            return join({words.begin(), words.end()}, " and ");
        };
        add({Aspect::names, layer, ports.size()},
            {fmt::format("{} under the name {}", layer, listed(devices))}, names);
        if (!subnets.empty())
            add({Aspect::subnet, layer, ports.size()},
                {fmt::format("{} on subnet {}", layer, listed(subnets))}, names);
    }

    std::map<Aspect, std::map<Trait, Holders>> holders_;
};

size_t nodes_in(const Make& make) {
    size_t count = 0;
    for (const auto& [inventory, names] : make) count += names.size();
    return count;
}

std::vector<Make> makes_of(const Inventories& nodes) {
    std::map<std::pair<size_t, size_t>, Make> by_shape;
    for (const auto& [name, node] : nodes)
        by_shape[{node->topology.cores.size(), node->topology.gpus.size()}][node.get()].push_back(
            name);
    std::multimap<size_t, Make, std::greater<>> by_count;
    for (auto& [shape, make] : by_shape) {
        const size_t count = nodes_in(make);
        by_count.emplace(count, std::move(make));
    }
    std::vector<Make> makes;
    for (auto& [count, make] : by_count) {
        if (makes.empty() || count >= kNodesOfOwnMake) {
            makes.push_back(std::move(make));
        } else {
            makes[0].merge(make);
        }
    }
    return makes;
}

Finding shared_address(const Interface& interface, const NodeList& nodes, size_t all) {
    Finding finding{
        Level::warning, "addresses",
        fmt::format("{} has the same address, {}, on {}, so a rank that tries it for a peer "
                    "reaches its own node, and may hang",
                    interface.name.empty() ? "an interface" : interface.name, interface.address,
                    nodes.size() == all ? "every node" : list_of(nodes))};
    if (interface.host_only) {
        finding.fix = {
            "Berth keeps MPI off it in the steps that it manages. For others, remove it if nothing "
            "needs it,",
            "or name the cluster's network in their settings. `--skip addresses` leaves this out."};
    } else {
        finding.fix = {"Give each node an address of its own there. To see the interface:",
                       fmt::format("  ip address show to {}", interface.address)};
    }
    return finding;
}

}  // namespace

Findings compare_nodes(const Inventories& nodes) {
    Findings found;
    const std::vector<Make> makes = makes_of(nodes);
    for (const Make& make : makes) Comparison(make).name_the_odd(found);
    if (!found.empty()) return found;
    return {{Level::ok, "nodes",
             fmt::format("none stands out among {}{}", count_of(std::ssize(nodes), "recorded node"),
                         makes.size() > 1 ? fmt::format(" of {} makes", makes.size()) : "")}};
}

Findings check_addresses(const RecordedNodes& nodes) {
    std::map<std::string, NodeList> holders;
    for (const auto& [node, addresses] : nodes.addresses) {
        for (const std::string& address : std::set(addresses.begin(), addresses.end()))
            holders[address].push_back(node);
    }
    // An interface with several addresses is named once.
    std::map<std::string, Finding> by_interface;
    for (const auto& [address, names] : holders) {
        if (names.size() < 2 || by_interface.size() == kMostFindingsOfAKind) continue;
        Interface interface { .address = address };
        for (const std::string& node : names) {
            for (const Interface& its : nodes.interfaces.at(node)) {
                if (its.address == address) interface = its;
            }
        }
        if (!by_interface.contains(interface.name))
            by_interface[interface.name] = shared_address(interface, names, nodes.addresses.size());
    }
    Findings found;
    for (auto& [name, finding] : by_interface) found.push_back(std::move(finding));
    if (found.empty())
        found.push_back({Level::ok, "addresses", "no two recorded nodes have the same one"});
    return found;
}

Findings check_own_interfaces(const std::vector<Interface>& interfaces) {
    Findings found;
    for (const Interface& interface : interfaces) {
        if (!interface.host_only) continue;
        found.push_back({Level::ok, "addresses",
                         fmt::format("{} ({}) leads to no other node, and others may have the same "
                                     "address; Berth keeps MPI off it in the steps that it manages",
                                     interface.name, interface.address)});
    }
    return found;
}

}  // namespace berth::cli
