// What `berth plan` takes each node to be. From the best source to the worst: the command's
// options, the node's own inventory, Slurm's view of it, and this machine.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/plan/inventory_file.hpp"
#include "cli/site/slurm_nodes.hpp"
#include "reservation/inventory/topology.hpp"
#include "reservation/planner/policy.hpp"

namespace berth::cli {

// What the options say of every node.
struct Overrides {
    std::optional<Machine> machine;
    std::optional<int> contexts;  // Of each HFI.
    std::optional<int> hfis;
    std::optional<int> qps;  // Of each device.
};

// Nodes that are alike share one, so that each is planned once.
struct NodeKind {
    Inventory inventory;      // Of an empty node.
    std::optional<int> gres;  // The node's count of the policy's GRES, where Slurm has said.
    std::vector<std::string> assumed;
    bool guessed = false;  // Nothing says how many contexts it has.
};

struct FactSources {
    Overrides overrides;
    Inventories recorded;
    std::string gres;  // The GRES that counts contexts. Empty if no node has one.
    // Where nothing says how many devices a node has, it has those that the step asks for.
    std::optional<int> rails;
    std::optional<int> verbs_rails;
    std::string local_name;
    std::function<Result<Inventory>()> read_local;
};

// The policy's GRES, or else `hfi` if some node has that.
std::string gres_of_contexts(const Policy& policy, const std::vector<SlurmNode>& nodes);

class NodeKinds {
  public:
    NodeKinds(FactSources sources, Policy policy);

    // `slurm` is null when Slurm was not asked.
    Result<std::shared_ptr<const NodeKind>> of(const std::string& name, const SlurmNode* slurm);

  private:
    void add_slurms_devices(NodeKind& kind, const SlurmNode& slurm) const;
    void add_verbs_devices(NodeKind& kind, bool devices_known) const;
    Result<NodeKind> base_kind(const Inventory* own, const SlurmNode* slurm, bool is_local) const;

    FactSources sources_;
    Policy policy_;
    using Key = std::tuple<const Inventory*, bool, std::vector<int>>;
    std::map<Key, std::shared_ptr<const NodeKind>> kinds_;
};

}  // namespace berth::cli
