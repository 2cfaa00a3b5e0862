#include "cli/plan/step_plan.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "reservation/planner/cores.hpp"
#include "reservation/planner/seating.hpp"

namespace berth::cli {
namespace {

const Holdings kEmptyLedger;

Situation situation_on(const Inventory& inventory, const NodeKind& kind, const StepWish& wish,
                       bool several_nodes) {
    int usable = 0;
    for (const Device& device : inventory.devices) usable += usable_contexts(device, wish.policy);
    const Job job{.cores = inventory.schedulable_cores,
                  .several_nodes = several_nodes,
                  .gres = kind.gres.value_or(usable)};
    return {inventory, wish.policy, kEmptyLedger, job};
}

StepRequest request_on(const Inventory& inventory, const StepWish& wish, int ranks, int nodes) {
    StepRequest request = plain_request(ranks, inventory.schedulable_cores, nodes);
    request.options = wish.options;
    request.environment = wish.environment;
    return request;
}

int promised_by(const Plan& plan, const Options& options) {
    Holdings holdings{.jobs = {plan.promise}};
    if (plan.outcome) {
        holdings.put(
            StepEntry{.grant = plan.outcome->resources, .promised = options.sizes_contexts()});
    }
    return total_of(holdings.promised());
}

// What the ranks would ask for as they open PSM2, had an mpirun started them.
Plan plan_mpirun(const Situation& situation, StepRequest request) {
    Options& options = request.options;
    request.asking = Asking::contexts;
    request.multi_ep = options.endpoints > 1;
    options.progress_cores.reset();
    const bool wants_fabric = options.asks_for_contexts() && options.contexts != 0;
    return plan_claim(situation, request, request.nodes == 1 && !wants_fabric, true);
}

// As the nodes would vote. It is empty if some node's ports are not known.
std::vector<NodeOffers> offers_in(const std::vector<StepNode>& nodes, const Policy& policy) {
    std::vector<NodeOffers> offers;
    for (const StepNode& node : nodes) {
        auto its = offers_of(node.kind->inventory, policy);
        if (!its) return {};
        offers.push_back({node.name, std::move(*its)});
    }
    return offers;
}

// Where nodes are alike, each keeps to its own choice.
std::optional<FabricChoice> fabric_imposed_by(const std::vector<NodeOffers>& offers) {
    const FabricChoice choice = choose_fabric(offers);
    return choice.nodes_differ ? std::optional(choice) : std::nullopt;
}

// Ranks that outnumber the GPUs, some of them in a package with none, are taken not to use them.
int default_gpus_per_task(const Topology& topology, size_t ranks) {
    std::set<int> beside;
    for (const std::vector<int>& cpus : topology.gpus) beside.insert(cpus.begin(), cpus.end());
    std::set<int> without;
    for (const Core& core : topology.cores) without.insert(core.package);
    for (const Core& core : topology.cores) {
        if (beside.contains(core.cpus[0])) without.erase(core.package);
    }
    return ranks <= topology.gpus.size() || without.empty() ? 1 : 0;
}

// Each rank gets the GPUs nearest to its cores, and shares one only when there are too few.
RankGpus deal_gpus(const Topology& topology, const Grant& grant, std::optional<int> asked) {
    const int gpus = static_cast<int>(topology.gpus.size());
    const int each =
        std::min(asked.value_or(default_gpus_per_task(topology, grant.ranks.size())), gpus);
    if (each == 0) return {};
    Distances distances(grant.ranks.size());
    for (const std::vector<int>& cpus : topology.gpus) {
        const Distance distance(topology, cpus);
        for (size_t r = 0; r < distances.size(); ++r)
            distances[r].push_back(distance.to(grant.ranks[r].cpus, {}));
    }
    const int most = (static_cast<int>(distances.size()) * each + gpus - 1) / gpus;
    return seat_on_rails(distances, each, std::vector(gpus, most), std::vector(gpus, 0));
}

NodeGroup plan_group(const Situation& situation, StepRequest request, const StepWish& wish,
                     const std::optional<FabricChoice>& fabric) {
    // An mpirun holds no vote, and its ranks' GPUs are not known as they claim.
    NodeGroup group{.claim = plan_mpirun(situation, request).outcome};
    request.fabric = fabric;
    Plan declared = plan_step(situation, request);
    // The GPUs follow the cores, and the devices follow the GPUs.
    if (declared.outcome)
        group.gpus = deal_gpus(situation.inventory.topology, *declared.outcome, wish.gpus_per_task);
    if (!group.gpus.empty()) {
        for (size_t r = 0; r < request.ranks.size(); ++r) request.ranks[r].gpus = group.gpus[r];
        declared = plan_step(situation, request);
    }
    group.promised = promised_by(declared, wish.options);
    group.outcome = std::move(declared.outcome);
    return group;
}

class RankLimits {
  public:
    explicit RankLimits(const StepWish& wish, std::optional<FabricChoice> fabric = {})
        : wish_(wish), fabric_(std::move(fabric)) {}

    RankLimit of(const StepNode& node) {
        const auto [at, is_new] = known_.try_emplace(node.kind.get());
        const Inventory& inventory = node.kind->inventory;
        if (!is_new) return at->second;
        const Situation situation = situation_on(inventory, *node.kind, wish_, true);
        StepRequest request = request_on(inventory, wish_, 1, 2);
        at->second = max_ranks(situation, request);
        if (!fabric_) return at->second;
        // The node's own limit still holds for an mpirun, and once the odd node is left out.
        request.fabric = fabric_;
        if (const RankLimit shared = max_ranks(situation, request); shared.ranks < at->second.ranks)
            at->second = shared;
        return at->second;
    }

    int with_max_slots(const StepNode& node) {
        return std::min(of(node).ranks, node.most.value_or(kMaxRanksPerNode));
    }

  private:
    const StepWish& wish_;
    std::optional<FabricChoice> fabric_;
    std::map<const NodeKind*, RankLimit> known_;
};

}  // namespace

bool StepPlan::fits() const {
    return std::all_of(groups.begin(), groups.end(),
                       [](const NodeGroup& group) { return group.outcome.has_value(); });
}

bool StepPlan::mpirun_fits() const {
    return std::all_of(groups.begin(), groups.end(),
                       [](const NodeGroup& group) { return group.claim.has_value(); });
}

int deal_evenly(std::vector<int>& counts, const std::vector<int>& caps, int total) {
    const auto at_level = [&](size_t i, int level) {
        return std::max(counts[i], std::min(level, caps[i]));
    };
    const auto needed_for = [&](int level) {
        long long needed = 0;
        for (size_t i = 0; i < counts.size(); ++i) needed += at_level(i, level) - counts[i];
        return needed;
    };
    int level = 0;
    for (int step = (kMaxRanksPerNode + 1) / 2; step > 0; step /= 2) {
        if (needed_for(level + step) <= total) level += step;
    }
    total -= static_cast<int>(needed_for(level));
    for (size_t i = 0; i < counts.size(); ++i) {
        const int extra = total > 0 ? at_level(i, level + 1) - at_level(i, level) : 0;
        counts[i] = at_level(i, level) + extra;
        total -= extra;
    }
    return total;
}

Result<> spread_ranks(std::vector<StepNode>& nodes, int total, const StepWish& wish) {
    RankLimits limits(wish, fabric_imposed_by(offers_in(nodes, wish.policy)));
    std::array<std::vector<int>, 3> caps;
    for (const StepNode& node : nodes) {
        const int cores =
            node.kind->inventory.schedulable_cores - wish.options.progress_cores.value_or(0);
        caps[0].push_back(std::min(limits.with_max_slots(node), cores));
        caps[1].push_back(limits.with_max_slots(node));
        caps[2].push_back(std::min(node.most.value_or(kMaxRanksPerNode), kMaxRanksPerNode));
    }
    std::vector<int> counts(nodes.size());
    int left = total;
    for (const auto& cap : caps) left = deal_evenly(counts, cap, left);
    if (left > 0) {
        return fail(
            "these nodes can have {} ranks, not {}, by max_slots and Slurm's limit of {} each",
            total - left, total, kMaxRanksPerNode);
    }
    int next = 0;
    for (size_t i = 0; i < nodes.size(); next += counts[i++]) {
        nodes[i].ranks.resize(counts[i]);
        std::iota(nodes[i].ranks.begin(), nodes[i].ranks.end(), next);
    }
    return {};
}

const StepNode& tightest_of(const std::vector<StepNode>& nodes, const StepWish& wish) {
    RankLimits limits(wish);
    return *std::min_element(nodes.begin(), nodes.end(), [&](const auto& a, const auto& b) {
        return limits.of(a).ranks < limits.of(b).ranks;
    });
}

Result<StepPlan> plan_nodes(const std::vector<StepNode>& nodes, const StepWish& wish) {
    StepPlan plan;
    std::copy_if(nodes.begin(), nodes.end(), std::back_inserter(plan.nodes),
                 [](const StepNode& node) { return !node.ranks.empty(); });
    std::optional<FabricChoice> imposed;
    if (const auto offers = offers_in(plan.nodes, wish.policy); !offers.empty()) {
        plan.fabric = choose_fabric(offers);
        plan.fabric_line = fabric_line(offers, *plan.fabric);
        if (plan.fabric->nodes_differ) imposed = plan.fabric;
    }
    RankLimits limits(wish, imposed);
    for (const StepNode& node : nodes) {
        if (std::ssize(node.ranks) > kMaxRanksPerNode) {
            return fail("{} has {} ranks, and Slurm's limit is {}", node.name, node.ranks.size(),
                        kMaxRanksPerNode);
        }
        plan.world += static_cast<int>(node.ranks.size());
        plan.max_ranks += limits.with_max_slots(node);
    }
    if (plan.world == 0) return fail("no host has any ranks");

    const int count = static_cast<int>(plan.nodes.size());
    std::map<std::pair<const NodeKind*, size_t>, size_t> group_of;
    for (size_t i = 0; i < plan.nodes.size(); ++i) {
        const StepNode& node = plan.nodes[i];
        const auto [at, is_new] =
            group_of.try_emplace({node.kind.get(), node.ranks.size()}, plan.groups.size());
        if (is_new) {
            Inventory inventory = node.kind->inventory;
            inventory.node = node.name;
            StepRequest request =
                request_on(inventory, wish, static_cast<int>(node.ranks.size()), count);
            request.world = plan.world;
            const Situation situation = situation_on(inventory, *node.kind, wish, count > 1);
            plan.groups.push_back(plan_group(situation, request, wish, imposed));
            plan.groups.back().limit = limits.of(node);
        }
        plan.groups[at->second].members.push_back(i);
    }
    return plan;
}

std::vector<Host> runs_of(const StepPlan& plan) {
    std::vector<const StepNode*> node_of(plan.world);
    for (const StepNode& node : plan.nodes) {
        for (const int rank : node.ranks) node_of[rank] = &node;
    }
    std::vector<Host> runs;
    for (size_t rank = 0, first = 0; rank < node_of.size(); ++rank) {
        if (rank + 1 < node_of.size() && node_of[rank + 1] == node_of[rank]) continue;
        runs.push_back({node_of[rank]->name, static_cast<int>(rank + 1 - first)});
        first = rank + 1;
    }
    return runs;
}

}  // namespace berth::cli
