#include "cli/plan/plan_output.hpp"

#include "cli/output.hpp"
#include "cli/plan/drawing.hpp"
#include "common/text.hpp"
#include "reservation/ledger/json.hpp"

namespace berth::cli {
namespace {

constexpr size_t kMostGroupsDrawn = 16;
constexpr size_t kMostNodesNamed = 4;

// One queue pair from each of a node's ranks to each of `peers`.
long long mesh_qps(const StepNode& node, long long peers) {
    return std::ssize(node.ranks) * peers;
}

std::string named(const StepPlan& plan, const std::vector<size_t>& members) {
    std::vector<std::string> names;
    names.reserve(members.size());
    for (const size_t member : members) names.push_back(printable(plan.nodes[member].name));
    return some_of(names, kMostNodesNamed);
}

std::vector<std::string> assumed_of(const StepPlan& plan, const NodeGroup& group) {
    const NodeKind& kind = *plan.nodes[group.members[0]].kind;
    std::vector<std::string> assumed = kind.assumed;
    if (kind.inventory.topology.gpus.empty() || !group.outcome) return assumed;
    assumed.push_back(
        group.gpus.empty()
            ? "The ranks use no GPU (--gpus-per-task sets it)."
            : fmt::format("Each rank has {}, the nearest to its cores (--gpus-per-task sets it).",
                          count_of(std::ssize(group.gpus[0]), "GPU")));
    return assumed;
}

// Says which nodes an assumption is about, unless that is all of them.
std::vector<std::string> all_assumed(const StepPlan& plan, std::vector<std::string> assumed) {
    std::map<std::string, std::vector<size_t>> nodes_of;
    for (const NodeGroup& group : plan.groups) {
        for (const std::string& sentence : assumed_of(plan, group)) {
            auto& nodes = nodes_of[sentence];
            nodes.insert(nodes.end(), group.members.begin(), group.members.end());
        }
    }
    for (const auto& [sentence, nodes] : nodes_of) {
        assumed.push_back(nodes.size() == plan.nodes.size() ? sentence
                                                            : named(plan, nodes) + ": " + sentence);
    }
    return assumed;
}

std::vector<size_t> guessed_nodes(const StepPlan& plan) {
    std::vector<size_t> guessed;
    for (size_t node = 0; node < plan.nodes.size(); ++node) {
        if (plan.nodes[node].kind->guessed) guessed.push_back(node);
    }
    return guessed;
}

std::string limits_text(const StepPlan& plan, const NodeGroup& group) {
    const StepNode& node = plan.nodes[group.members[0]];
    std::string text =
        group.limit.limit == Limit::none
            ? "  No device is known to limit the ranks here.\n"
            : fmt::format(
                  "  At most {} fit here in a declared step of several nodes{}. The limit is {}.\n",
                  count_of(group.limit.ranks, "rank"), plan.fabric_line.empty() ? "" : " like it",
                  name_of(group.limit.limit));
    text += fmt::format("  A full mesh would need {} here",
                        count_of(mesh_qps(node, plan.world - 1), "queue pair"));
    if (plan.nodes.size() > 1) {
        text += fmt::format(", {} of them to other nodes",
                            mesh_qps(node, plan.world - std::ssize(node.ranks)));
    }
    text += ".\n";
    const Inventory& inventory = node.kind->inventory;
    const auto cpus = inventory.schedulable_cores * std::ssize(inventory.topology.cores[0].cpus);
    if (std::ssize(node.ranks) > cpus) {
        text += fmt::format("  With more ranks than its {}, srun needs --overcommit.\n",
                            count_of(cpus, "CPU"));
    }
    return text;
}

std::string promise_text(const NodeGroup& group) {
    if (!group.outcome) return "";
    if (group.promised > 0)
        return fmt::format("  Promised, open or not: {}.\n", count_of(group.promised, "context"));
    if (group.outcome->resources.contexts.empty()) return "";
    return "  Nothing is promised: the contexts go back if the step does not open them.\n";
}

std::string claim_text(const NodeGroup& group) {
    if (!group.claim)
        return "  An mpirun would be refused: " + printable(group.claim.error().reason) + "\n";
    if (!group.claim->node_has_hfi) return "";
    if (group.claim->resources.contexts.empty()) return "  An mpirun would claim no contexts.\n";
    std::string text =
        fmt::format("  An mpirun would claim for {}.\n", printable(group.claim->summary()));
    for (const std::string& note : group.claim->notes) {
        if (note.starts_with("warning")) text += fmt::format("    With a {}.\n", printable(note));
    }
    return text;
}

std::string group_text(const StepPlan& plan, const NodeGroup& group, bool drawn) {
    const StepNode& node = plan.nodes[group.members[0]];
    const Grant* grant = group.outcome ? &*group.outcome : nullptr;
    std::string text =
        fmt::format("\n{}: {}\n", named(plan, group.members),
                    grant != nullptr ? grant->summary()
                                     : count_of(std::ssize(node.ranks), "rank") + ": refused");
    if (drawn && grant != nullptr && group.members.size() > 1) {
        text += fmt::format("  These are alike. The ranks shown are those of {}.\n",
                            printable(node.name));
    }
    if (drawn) text += draw_node(node.kind->inventory, grant, node.ranks, group.gpus);
    if (grant != nullptr) {
        for (const std::string& note : grant->notes) text += fmt::format("  Note: {}.\n", note);
    } else {
        const Refusal& refusal = group.outcome.error();
        text += "  " + printable(refusal.reason) + "\n";
        if (!refusal.options.empty()) text += "  Try " + join(refusal.options, ", or ") + ".\n";
        if (!refusal.for_admin.empty()) text += "  " + refusal.for_admin + "\n";
    }
    return text + promise_text(group) + claim_text(group) + limits_text(plan, group);
}

Json devices_json(const Inventory& inventory, const Grant& grant) {
    Json devices = Json::array();
    for (const Device& device : inventory.devices) {
        Json ports = Json::array();
        for (const Port& port : device.ports) {
            ports.push_back({{"number", port.number},
                             {"active", port.active},
                             {"link_layer", port.fabric.link_layer},
                             {"gbps", port.gbps}});
        }
        devices.push_back({{"name", device.name},
                           {"active", device.active},
                           {"used", grant.resources.contexts.contains(device.name) ||
                                        grant.resources.qps.contains(device.name)},
                           {"contexts", device.contexts},
                           {"qps", device.qps},
                           {"ports", ports}});
    }
    return devices;
}

// The link layer that the ranks of different nodes would use.
Json fabric_json(const StepPlan& plan) {
    if (!plan.fabric) return {};
    return plan.fabric->shared.empty() ? "TCP" : plan.fabric->shared.front().link_layer;
}

Json placement_json(const Inventory& inventory, const Grant& grant, const RankGpus& gpus) {
    Json placement = Json::array();
    for (size_t r = 0; r < grant.ranks.size(); ++r) {
        const RankGrant& rank = grant.ranks[r];
        Json devices = Json::array();
        for (const Device& device : inventory.devices) {
            if (uses_hfi(rank, device)) devices.push_back(device.name);
        }
        const bool has_context = !devices.empty();
        if (!has_context) devices = rank.verbs_devices();
        placement.push_back({{"cpus", rank.cpus},
                             {"device", devices.empty() ? Json() : devices[0]},
                             {"devices", devices},
                             {"context", has_context ? Json(context_of(grant, r)) : Json()},
                             {"sharers", rank.sharers},
                             {"gpus", gpus.empty() ? std::vector<int>{} : gpus[r]},
                             {"verbs_rails", rank.verbs_rails},
                             {"qps", rank.qps}});
    }
    return placement;
}

Json claim_json(const NodeGroup& group) {
    const Grant nothing;
    const Grant& claim = group.claim ? *group.claim : nothing;
    return {{"fits", group.claim.has_value()},
            {"contexts", total_of(claim.resources.contexts)},
            {"sharers", claim.sharers()},
            {"claim", claim.resources},
            {"notes", claim.notes}};
}

// All but the node's name and its ranks' numbers.
Json group_json(const StepPlan& plan, const NodeGroup& group) {
    const StepNode& node = plan.nodes[group.members[0]];
    const Grant nothing;
    const Grant& grant = group.outcome ? *group.outcome : nothing;
    Json json{
        {"fits", group.outcome.has_value()},
        {"ranks", node.ranks.size()},
        {"contexts", total_of(grant.resources.contexts)},
        {"qps", total_of(grant.resources.qps)},
        {"grant", grant.resources},
        {"promised", group.promised},
        {"mpirun", claim_json(group)},
        {"max_ranks", group.limit.ranks},
        {"limit", name_of(group.limit.limit)},
        {"mesh_qps", mesh_qps(node, plan.world - 1)},
        {"mesh_qps_to_other_nodes", mesh_qps(node, plan.world - std::ssize(node.ranks))},
        {"progress_cpus", grant.ranks.empty() ? std::vector<int>{} : grant.ranks[0].progress_cpus},
        {"notes", grant.notes},
        {"devices", devices_json(node.kind->inventory, grant)},
        {"gpus", node.kind->inventory.topology.gpus.size()},
        {"placement", placement_json(node.kind->inventory, grant, group.gpus)}};
    if (!group.outcome) json["options"] = group.outcome.error().options;
    return json;
}

}  // namespace

std::string plan_text(const StepPlan& plan, const std::vector<std::string>& assumed) {
    const bool over_tcp = plan.fabric && plan.fabric->falls_back_to_tcp();
    std::string text = fmt::format("A step of {} on {} {}.\n", count_of(plan.world, "rank"),
                                   count_of(std::ssize(plan.nodes), "node"),
                                   !plan.fits() ? "does not fit"
                                   : over_tcp   ? "runs only over TCP"
                                                : "fits");
    if (!plan.fabric_line.empty()) {
        text += fmt::format(
            "The nodes differ, and {}\nAn mpirun makes no such choice, and may fail on them.\n",
            plan.fabric_line);
    }
    if (const auto guessed = guessed_nodes(plan); !guessed.empty()) {
        text += fmt::format(
            "That is a guess, as nothing says how many contexts {} has. Give --contexts, or ask an "
            "admin for {}.\n",
            guessed.size() == 1 ? named(plan, guessed) : "each of " + named(plan, guessed),
            kInventoryFileName);
    }
    if (plan.fits() && plan.nodes.size() == 1 && plan.groups[0].limit.ranks < plan.world) {
        text +=
            "It fits only over shared memory. With as many ranks on each of several nodes "
            "(--nodes), it would be refused.\n";
    }
    if (!plan.fits() && plan.mpirun_fits())
        text += "An mpirun of that shape would run, and so would a step that is not declared.\n";
    if (!plan.fits() && plan.nodes.size() > 1) {
        text += fmt::format(
            "These nodes take {} in all.{}\n", count_of(plan.max_ranks, "rank"),
            plan.max_ranks < plan.world
                ? ""
                : fmt::format(" Add --ranks {} to spread them so that all fit.", plan.world));
    }
    for (size_t g = 0; g < plan.groups.size(); ++g) {
        text += group_text(plan, plan.groups[g], g < kMostGroupsDrawn);
    }
    text +=
        "\nAssumed:\n  The step is declared, as by --mpi=pmix.\n  Its job has the nodes to itself, "
        "and a task for each rank.\n";
    for (const std::string& sentence : all_assumed(plan, assumed)) text += "  " + sentence + "\n";
    return text;
}

std::string plan_json(const StepPlan& plan, const std::vector<std::string>& assumed) {
    // Node by node, since one JSON value for a large job would take many times its text's memory.
    std::vector<std::string> nodes(plan.nodes.size());
    for (const NodeGroup& group : plan.groups) {
        Json json = group_json(plan, group);
        const size_t name_length = plan.nodes[group.members[0]].name.size();
        for (const size_t member : group.members) {
            const StepNode& node = plan.nodes[member];
            json["name"] = node.name;
            const auto its = [&](const Refusal& refusal) {
                return node.name + refusal.reason.substr(name_length);
            };
            if (!group.outcome) json["reason"] = its(group.outcome.error());
            if (!group.claim) json["mpirun"]["reason"] = its(group.claim.error());
            size_t r = 0;
            for (Json& place : json["placement"]) place["rank"] = node.ranks[r++];
            nodes[member] = to_text(json);
            nodes[member].pop_back();
        }
    }
    std::string text =
        to_text({{"version", kOutputVersion},
                 {"fits", plan.fits()},
                 {"mpirun_fits", plan.mpirun_fits()},
                 {"fabric", fabric_json(plan)},
                 {"nodes_differ", plan.fabric_line.empty() ? Json() : Json(plan.fabric_line)},
                 {"guess", !guessed_nodes(plan).empty()},
                 {"ranks", plan.world},
                 {"max_ranks", plan.max_ranks},
                 {"assumed", all_assumed(plan, assumed)}});
    text.erase(text.rfind('}'));
    return text + ",\"nodes\":[" + join(nodes, ",") + "]}\n";
}

}  // namespace berth::cli
