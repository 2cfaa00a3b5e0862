#include "cli/plan/node_names.hpp"

#include <netdb.h>

#include "cli/output.hpp"
#include "common/interface_addresses.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

std::set<std::string> names_of(const SlurmNode& node) {
    std::set<std::string> names{lower_case(node.name)};
    for (const std::string& name : node.other_names) names.insert(lower_case(name));
    return names;
}

using Matches = std::map<std::string, const SlurmNode*>;

Matches matches_in(const std::multimap<std::string, const SlurmNode*>& index,
                   const std::vector<std::string>& names) {
    Matches matches;
    for (const std::string& name : names) {
        for (auto [at, end] = index.equal_range(lower_case(name)); at != end; ++at) {
            matches[at->second->name] = at->second;
        }
    }
    return matches;
}

}  // namespace

std::vector<std::string> resolve_host(const std::string& host) {
    std::vector<std::string> found;
    for (const int family : {AF_INET, AF_INET6}) {
        // getaddrinfo() leaves out the aliases.
        const hostent* entry = ::gethostbyname2(host.c_str(), family);
        if (entry == nullptr) continue;
        found.emplace_back(entry->h_name);
        for (char** alias = entry->h_aliases; *alias != nullptr; ++alias)
            found.emplace_back(*alias);
        for (char** address = entry->h_addr_list; *address != nullptr; ++address)
            found.push_back(host_text(family, *address));
    }
    return found;
}

Result<std::vector<std::string>> own_addresses() {
    const auto addresses = interface_addresses();
    if (!addresses) return pass_on(addresses);
    std::set<std::string> found;
    for (const InterfaceAddress& each : *addresses) {
        if (!each.is_loopback() && !each.is_link_local()) found.insert(host_text(each.address));
    }
    return std::vector(found.begin(), found.end());
}

NodeNames::NodeNames(const std::vector<SlurmNode>& nodes, Resolver resolver,
                     const NodeAddresses& addresses)
    : nodes_(nodes), resolver_(std::move(resolver)) {
    for (const SlurmNode& node : nodes) {
        by_name_[node.name] = &node;
        for (const std::string& name : names_of(node)) by_any_name_.emplace(name, &node);
        if (const auto own = addresses.find(node.name); own != addresses.end()) {
            for (const std::string& address : own->second) by_own_address_.emplace(address, &node);
        }
    }
}

const NodeNames::Index& NodeNames::resolved() {
    if (resolved_) return *resolved_;
    Index& index = resolved_.emplace();
    for (const SlurmNode& node : nodes_) {
        for (const std::string& name : names_of(node)) {
            for (const std::string& other : resolver_(name))
                index.emplace(lower_case(other), &node);
        }
    }
    return index;
}

Result<const SlurmNode*> NodeNames::find(const std::string& host) {
    if (const auto exact = by_name_.find(host); exact != by_name_.end()) return exact->second;
    Matches matches = matches_in(by_any_name_, {host});
    std::vector<std::string> known;
    if (matches.empty()) {
        known = resolver_(host);
        matches = matches_in(by_any_name_, known);
    }
    if (matches.empty() && !known.empty()) matches = matches_in(resolved(), known);
    if (matches.empty()) matches = matches_in(by_own_address_, known);
    if (matches.size() == 1) return matches.begin()->second;
    if (known.empty() && matches.empty()) {
        return fail(
            "{} is not a node: neither Slurm nor the resolver knows it. Use the name that `sinfo "
            "-N` shows",
            host);
    }
    if (matches.empty()) {
        return fail(
            "{} is not a node: no node's NodeHostname, NodeAddr or inventory leads to {}. Use the "
            "name that `sinfo -N` shows. If that address is on a node's second network, give "
            "--inventory the output of `srun -w NODES berth inventory`",
            host, printable(known.back()));
    }
    std::vector<std::string> names;
    for (const auto& [name, node] : matches) names.push_back(name);
    return fail("{} could be any of the nodes {}. Use the name that `sinfo -N` shows", host,
                some_of(names, 4));
}

}  // namespace berth::cli
