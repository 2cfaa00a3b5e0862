#include "reservation/planner/fabric.hpp"

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "common/hostlist.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

// Nodes that offer the same. A large step has few kinds, unless each node has networks of its own.
using Kinds = std::vector<const Offers*>;

// One list serves all of a site's nodes, and says nothing of a node that has none of its devices.
bool site_has_chosen(const Policy& policy, const Inventory& inventory) {
    return std::any_of(inventory.devices.begin(), inventory.devices.end(),
                       [&](const Device& device) { return policy.names(device.name); });
}

// Those of `offers` that a node would use on `fabric`.
Offers best_on(const SharedFabric& fabric, const Offers& offers) {
    std::vector<Port> ports;
    for (const Offer& offer : offers) {
        if (fabric.holds(offer.fabric))
            ports.push_back({.fabric = offer.fabric, .gbps = offer.gbps});
    }
    std::vector<const Port*> all;
    all.reserve(ports.size());
    for (const Port& port : ports) all.push_back(&port);
    Offers best;
    for (const Port* port : best_of(all)) best.push_back({port->fabric, port->gbps});
    return best;
}

struct Candidate {
    SharedFabric fabric;
    int ports = INT_MAX;  // On the node that has fewest.

    long long total_gbps() const { return 1LL * ports * fabric.gbps; }

    // An HFI beside a card of another kind is the one for jobs, unless that is far faster.
    auto merit() const {
        const bool hfi = fabric.link_layer == kOmniPath;
        return std::tuple(fabric.link_layer != kEthernet, (hfi ? 2LL : 1LL) * fabric.gbps, hfi,
                          ports);
    }
};

// Nothing unless every node is on it.
std::optional<Candidate> weigh(SharedFabric fabric, const Kinds& kinds) {
    Candidate candidate{std::move(fabric)};
    int& slowest = candidate.fabric.gbps;
    for (const Offers* offers : kinds) {
        int ports = 0;
        int fastest = 0;
        for (const Offer& offer : *offers) {
            if (candidate.fabric.holds(offer.fabric)) fastest = std::max(fastest, offer.gbps);
        }
        for (const Offer& offer : *offers) {
            if (candidate.fabric.holds(offer.fabric) && 2LL * offer.gbps >= fastest) ++ports;
        }
        if (ports == 0) return std::nullopt;
        candidate.ports = std::min(candidate.ports, ports);
        if (fastest > 0 && (slowest == 0 || fastest < slowest)) slowest = fastest;
    }
    return candidate;
}

// An IP network that all nodes have is sure to work. But where most of each node's fast ports are
// on others, those are routed rails, and the common one is for storage or management.
Candidate narrow_ethernet(Candidate any, const std::set<std::string>& subnets, const Kinds& kinds) {
    const auto is_fast = [&](int gbps) { return 2LL * gbps >= any.fabric.gbps; };
    SharedFabric common{kEthernet};
    for (const std::string& subnet : subnets) {
        const auto is_on_it = [&](const Offer& offer) {
            return offer.fabric.link_layer == kEthernet && offer.fabric.subnet == subnet &&
                   is_fast(offer.gbps);
        };
        if (std::all_of(kinds.begin(), kinds.end(), [&](const Offers* offers) {
                return std::any_of(offers->begin(), offers->end(), is_on_it);
            })) {
            common.subnets.push_back(subnet);
        }
    }
    const auto is_mostly_on_them = [&](const Offers* offers) {
        int balance = 0;
        for (const Offer& offer : *offers) {
            if (any.fabric.holds(offer.fabric) && is_fast(offer.gbps))
                balance += common.holds(offer.fabric) ? 1 : -1;
        }
        return balance >= 0;
    };
    if (common.subnets.empty() || std::none_of(kinds.begin(), kinds.end(), is_mostly_on_them))
        return any;
    const auto narrow = weigh(common, kinds);
    return narrow && narrow->fabric.gbps >= any.fabric.gbps ? *narrow : any;
}

void rank_fabrics(std::vector<Candidate>& candidates) {
    if (candidates.size() < 2) return;
    std::stable_sort(candidates.begin(), candidates.end(),
                     [](const Candidate& a, const Candidate& b) { return a.merit() > b.merit(); });
    if (Candidate& last = candidates.back(); last.fabric.link_layer == kEthernet) {
        long long others = -last.total_gbps();
        for (const Candidate& candidate : candidates) others += candidate.total_gbps();
        last.fabric.outclassed = last.total_gbps() <= others;
        if (ethernet_wins(last.total_gbps(), others))
            std::rotate(candidates.begin(), candidates.end() - 1, candidates.end());
    }
    const int best = candidates.front().fabric.gbps;
    for (Candidate& other : candidates)
        other.fabric.outclassed |= other.fabric.gbps > 0 && 2LL * other.fabric.gbps < best;
}

std::vector<SharedFabric> shared_by(const Kinds& kinds) {
    if (kinds.empty()) return {};
    // What all nodes have, the first has.
    std::map<std::string, std::set<std::string>> subnets_of;
    for (const Offer& offer : *kinds.front())
        subnets_of[offer.fabric.link_layer].insert(offer.fabric.subnet);
    std::vector<Candidate> candidates;
    for (auto& [link_layer, subnets] : subnets_of) {
        const auto any = weigh({link_layer}, kinds);
        if (!any) continue;
        const bool has_unknown = subnets.erase("") > 0;
        if (link_layer == kEthernet) {
            candidates.push_back(narrow_ethernet(*any, subnets, kinds));
        } else if (has_unknown) {
            candidates.push_back(*any);
        } else {
            for (const std::string& subnet : subnets) {
                if (auto one = weigh({link_layer, {subnet}}, kinds)) candidates.push_back(*one);
            }
        }
    }
    rank_fabrics(candidates);
    std::vector<SharedFabric> shared;
    shared.reserve(candidates.size());
    for (Candidate& candidate : candidates) shared.push_back(std::move(candidate.fabric));
    return shared;
}

// All that a choice comes to on one node. HFIs are used even beside a far faster card.
std::vector<Offers> use_under(const std::vector<SharedFabric>& shared, const Offers& offers) {
    std::vector<Offers> use;
    for (const SharedFabric& fabric : shared) {
        if (fabric.link_layer == kOmniPath || !fabric.outclassed)
            use.push_back(best_on(fabric, offers));
    }
    return use;
}

std::string words_for(const SharedFabric& fabric, bool with_subnet) {
    std::string text = fabric.link_layer == kEthernet ? "RoCE" : fabric.link_layer;
    if (with_subnet && fabric.subnets.size() == 1) text += " subnet " + fabric.subnets[0];
    return fabric.gbps > 0 ? fmt::format("{} at {} Gbit/s", text, fabric.gbps) : text;
}

// "n[0-5] have A, and n6 has B", with the largest group last.
std::string who_has_what(const std::map<std::string, std::vector<std::string>>& nodes_with) {
    constexpr size_t kMostGroupsNamed = 4;
    std::vector<std::pair<std::string, std::vector<std::string>>> groups(nodes_with.begin(),
                                                                         nodes_with.end());
    std::stable_sort(groups.begin(), groups.end(), [](const auto& a, const auto& b) {
        return a.second.size() < b.second.size();
    });
    std::vector<std::string> parts;
    for (const auto& [what, nodes] : groups) {
        if (parts.size() == kMostGroupsNamed) {
            parts.emplace_back("the rest have others");
            break;
        }
        parts.push_back(fmt::format("{} {} {}", compress_hostlist(nodes),
                                    nodes.size() == 1 ? "has" : "have", what));
    }
    if (parts.size() > 1) parts.back().insert(0, "and ");
    return join(parts, ", ");
}

}  // namespace

bool SharedFabric::holds(const Fabric& fabric) const {
    return fabric.link_layer == link_layer &&
           (subnets.empty() || fabric.subnet.empty() ||
            std::find(subnets.begin(), subnets.end(), fabric.subnet) != subnets.end());
}

const SharedFabric* FabricChoice::omni_path() const {
    const auto found = std::find_if(shared.begin(), shared.end(), [](const SharedFabric& fabric) {
        return fabric.link_layer == kOmniPath;
    });
    return found == shared.end() ? nullptr : &*found;
}

std::optional<Offers> offers_of(const Inventory& inventory, const Policy& policy) {
    const bool chosen = site_has_chosen(policy, inventory);
    Offers offers;
    for (const Device& device : inventory.devices) {
        if (!device.active || (!device.hfi && chosen && !policy.names(device.name))) continue;
        if (device.ports.empty() && !device.hfi) return std::nullopt;
        if (device.ports.empty()) offers.push_back({{"hfi1", kOmniPath}});
        for (const Port& port : device.ports) {
            if (port.active && offers.size() < kMaxOffers)
                offers.push_back({port.fabric, port.gbps});
        }
    }
    std::sort(offers.begin(), offers.end());
    return offers;
}

FabricChoice choose_fabric(const std::vector<NodeOffers>& nodes) {
    std::set<std::reference_wrapper<const Offers>, std::less<Offers>> distinct;
    for (const NodeOffers& node : nodes) distinct.insert(node.offers);
    Kinds kinds;
    for (const Offers& offers : distinct) kinds.push_back(&offers);
    FabricChoice choice{shared_by(kinds)};
    choice.nodes_differ =
        kinds.size() > 1 && std::any_of(kinds.begin(), kinds.end(), [&](const Offers* offers) {
            return use_under(shared_by({offers}), *offers) != use_under(choice.shared, *offers);
        });
    const auto has_hfi = [](const Offers* offers) {
        return std::any_of(offers->begin(), offers->end(),
                           [](const Offer& offer) { return offer.fabric.link_layer == kOmniPath; });
    };
    choice.strands_hfis =
        choice.omni_path() == nullptr && std::any_of(kinds.begin(), kinds.end(), has_hfi);
    return choice;
}

std::optional<FabricChoice> own_fabric(const Inventory& inventory, const Policy& policy) {
    const auto offers = offers_of(inventory, policy);
    if (!offers) return std::nullopt;
    return FabricChoice{shared_by({&*offers})};
}

std::string fabric_line(const std::vector<NodeOffers>& nodes, const FabricChoice& choice) {
    const SharedFabric* chosen = choice.shared.empty() ? nullptr : &choice.shared.front();
    std::map<std::reference_wrapper<const Offers>, std::optional<SharedFabric>, std::less<Offers>>
        own;
    std::map<std::string, std::set<std::vector<std::string>>> subnets_of;
    bool loses = false;
    for (const NodeOffers& node : nodes) {
        const auto [kind, is_new] = own.try_emplace(node.offers);
        if (!is_new || node.offers.empty()) continue;
        const SharedFabric& best = kind->second.emplace(shared_by({&node.offers}).front());
        subnets_of[best.link_layer].insert(best.subnets);
        loses |= chosen == nullptr || (chosen->gbps > 0 && chosen->gbps < best.gbps) ||
                 (chosen->link_layer == kEthernet && best.link_layer != kEthernet);
    }
    if (!loses) return "";
    std::map<std::string, std::vector<std::string>> nodes_with;
    for (const NodeOffers& node : nodes) {
        const auto& best = own.at(node.offers);
        const bool subnet_matters =
            best && best->link_layer != kEthernet && subnets_of[best->link_layer].size() > 1;
        nodes_with[best ? words_for(*best, subnet_matters) : "no live port"].push_back(node.node);
    }
    if (chosen == nullptr) {
        return printable(fmt::format("no fabric is on all nodes, so the ranks use TCP: {}.",
                                     who_has_what(nodes_with)));
    }
    return printable(fmt::format("the best fabric on all nodes is {}: {}.",
                                 words_for(*chosen, false), who_has_what(nodes_with)));
}

std::vector<DevicePort> ports_on(const SharedFabric& fabric, const Inventory& inventory,
                                 const Policy& policy) {
    const bool chosen = site_has_chosen(policy, inventory);
    std::vector<DevicePort> found;
    std::vector<const Port*> ports;
    for (const Device& device : inventory.devices) {
        for (const Port& port : device.ports) {
            if (!device.active || !port.active || (chosen && !policy.names(device.name)) ||
                !fabric.holds(port.fabric)) {
                continue;
            }
            found.push_back({&device, &port});
            ports.push_back(&port);
        }
    }
    // A site that names its devices has judged them.
    if (!chosen) ports = best_of(ports);
    std::erase_if(found, [&](const DevicePort& each) {
        return std::find(ports.begin(), ports.end(), each.port) == ports.end();
    });
    return found;
}

std::vector<DevicePort> ports_on(const FabricChoice& choice, const Inventory& inventory,
                                 const Policy& policy) {
    const bool chosen = site_has_chosen(policy, inventory);
    std::vector<DevicePort> found;
    for (const SharedFabric& fabric : choice.shared) {
        if (!chosen && fabric.outclassed) continue;
        for (const DevicePort& port : ports_on(fabric, inventory, policy)) {
            if (std::find(found.begin(), found.end(), port) == found.end()) found.push_back(port);
        }
    }
    return found;
}

bool has_port_on(const SharedFabric& fabric, const Device& device) {
    return device.ports.empty() ||
           std::any_of(device.ports.begin(), device.ports.end(),
                       [&](const Port& port) { return port.active && fabric.holds(port.fabric); });
}

}  // namespace berth
