// Finds the Slurm node that a host name stands for. A likeness of names counts for nothing: Slurm,
// the resolver or the node's own addresses must say that the two are one machine.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/site/slurm_nodes.hpp"

namespace berth::cli {

// A host's canonical name, aliases and addresses. Empty for an unknown host.
using Resolver = std::function<std::vector<std::string>(const std::string& host)>;
std::vector<std::string> resolve_host(const std::string& host);

// The addresses at which other machines could reach this one, on any network.
Result<std::vector<std::string>> own_addresses();

// What own_addresses() gave on each node.
using NodeAddresses = std::map<std::string, std::vector<std::string>>;

class NodeNames {
  public:
    // `nodes` must outlive this.
    NodeNames(const std::vector<SlurmNode>& nodes, Resolver resolver,
              const NodeAddresses& addresses = {});

    Result<const SlurmNode*> find(const std::string& host);

  private:
    using Index = std::multimap<std::string, const SlurmNode*>;
    const Index& resolved();

    const std::vector<SlurmNode>& nodes_;
    Resolver resolver_;
    std::map<std::string, const SlurmNode*> by_name_;
    Index by_any_name_;
    Index by_own_address_;
    std::optional<Index> resolved_;  // It costs a look-up for each node, so it is made late.
};

}  // namespace berth::cli
