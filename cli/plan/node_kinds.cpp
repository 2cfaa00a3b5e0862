#include "cli/plan/node_kinds.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace berth::cli {
namespace {

constexpr int kChipContexts = 160;
// Enough that no count of ranks is refused for want of them.
constexpr int kAmpleQps = 1 << 17;

// Numbered as Linux usually does: every core's first thread, then every core's second.
Topology topology_of(const SlurmNode& node) {
    Topology topology;
    const int cores = std::max(node.cores, 1);
    for (int index = 0; index < cores; ++index) {
        const int socket = static_cast<int>(1LL * index * node.sockets / cores);
        Core core{.package = socket, .numa = socket};
        for (int t = 0; t < node.threads; ++t) core.cpus.push_back(t * cores + index);
        topology.cores.push_back(std::move(core));
    }
    return topology;
}

int hfis_in(const Inventory& inventory) {
    return static_cast<int>(std::count_if(inventory.devices.begin(), inventory.devices.end(),
                                          [](const Device& device) { return device.hfi; }));
}

// New HFIs have no count of contexts yet.
void set_hfi_count(Inventory& inventory, int count) {
    int seen = 0;
    std::erase_if(inventory.devices, [&](const Device& d) { return d.hfi && seen++ >= count; });
    for (int unit = seen; unit < count; ++unit) {
        inventory.devices.push_back({fmt::format("hfi1_{}", unit), true, unit});
    }
}

void apply(NodeKind& kind, const Overrides& given) {
    Inventory& node = kind.inventory;
    const int own = hfis_in(node);
    set_hfi_count(node, given.hfis.value_or(std::max(own, given.contexts ? 1 : 0)));
    if (const int added = hfis_in(node) - own; added > 0) {
        kind.assumed.push_back(
            fmt::format("For {}, a node has {} that nothing else shows, with the port up and "
                        "equally near to all cores.",
                        given.hfis ? "--hfis" : "--contexts", count_of(added, "HFI")));
    }
    const int by_default = std::min(static_cast<int>(node.topology.cores.size()), kChipContexts);
    bool defaulted = false;
    for (Device& device : node.devices) {
        if (!device.hfi) continue;
        defaulted = defaulted || (!given.contexts && device.contexts == 0);
        device.contexts =
            given.contexts.value_or(device.contexts > 0 ? device.contexts : by_default);
        device.free = device.contexts;
        for (Port& port : device.ports)
            port.free = port.contexts = given.contexts ? 0 : port.contexts;
    }
    if (defaulted) {
        kind.guessed = true;
        kind.assumed.emplace_back(
            "An HFI has the driver's default of a context for each core (--contexts sets it).");
    }
}

void note_what_hwloc_lacks(NodeKind& kind) {
    int live = 0;
    for (const Device& device : kind.inventory.devices) {
        for (const Port& port : device.ports) live += port.active ? 1 : 0;
        if (device.ports.empty()) {
            kind.assumed.push_back(fmt::format(
                "{} has a live port, though the topology records none.", printable(device.name)));
        }
    }
    if (live > 1) {
        kind.assumed.emplace_back(
            "Ports are as the topology records them, and equally fast. One without a LID is on "
            "Ethernet (--inventory gives the true speeds).");
    }
}

}  // namespace

std::string gres_of_contexts(const Policy& policy, const std::vector<SlurmNode>& nodes) {
    const auto has_hfi = [](const SlurmNode& node) { return node.gres.contains("hfi"); };
    if (!policy.gres.empty()) return policy.gres;
    return std::any_of(nodes.begin(), nodes.end(), has_hfi) ? "hfi" : "";
}

NodeKinds::NodeKinds(FactSources sources, Policy policy)
    : sources_(std::move(sources)), policy_(std::move(policy)) {}

void NodeKinds::add_slurms_devices(NodeKind& kind, const SlurmNode& slurm) const {
    const Overrides& given = sources_.overrides;
    const int count = amount_on(slurm.gres, sources_.gres);
    const int rails = sources_.rails.value_or(1);
    if (given.contexts) return;
    if (sources_.gres.empty()) {
        if (given.hfis || given.machine || (sources_.verbs_rails && !sources_.rails)) return;
        set_hfi_count(kind.inventory, rails);
        kind.assumed.push_back(fmt::format(
            "A node has {}, as no GRES counts contexts (--hfis sets it).", count_of(rails, "HFI")));
    } else if (count == 0) {
        set_hfi_count(kind.inventory, 0);
        kind.assumed.push_back(fmt::format("With no GRES {}, there is no HFI.", sources_.gres));
    } else {
        const int hfis = given.hfis.value_or(std::max(hfis_in(kind.inventory), rails));
        set_hfi_count(kind.inventory, hfis);
        // A GRES that jobs queue on leaves out the contexts that are kept free.
        const int kept = policy_.gres.empty() ? 0 : policy_.keep_free;
        for (Device& device : kind.inventory.devices) {
            if (device.hfi) device.contexts = count / hfis + kept;
        }
        kind.assumed.push_back(
            fmt::format("GRES {} counts the contexts, on {} with the port up (--hfis sets it).",
                        sources_.gres, count_of(hfis, "HFI")));
    }
}

void NodeKinds::add_verbs_devices(NodeKind& kind, bool devices_known) const {
    const Overrides& given = sources_.overrides;
    std::vector<Device>& devices = kind.inventory.devices;
    const int wanted = sources_.verbs_rails.value_or(given.qps ? 1 : 0);
    if (devices.empty() && wanted > 0 && (given.qps || !devices_known)) {
        for (int n = 0; n < wanted; ++n)
            devices.push_back(
                {.name = wanted == 1 ? "verbs" : fmt::format("verbs{}", n), .unit = -1});
        kind.assumed.push_back(fmt::format(
            "For {}, a node has {} that nothing else shows (--inventory gives the true ones).",
            sources_.verbs_rails ? "--verbs-rails" : "--qps", count_of(wanted, "verbs device")));
    }
    // Only a node itself can ask its devices for their limits.
    const bool limits_known = given.qps || policy_.qps || (devices_known && !given.machine);
    const bool uses_verbs = sources_.verbs_rails || hfis_in(kind.inventory) < std::ssize(devices);
    const bool ample = !limits_known && uses_verbs && !devices.empty();
    for (Device& device : devices) device.qps = given.qps.value_or(ample ? kAmpleQps : device.qps);
    if (ample) {
        kind.assumed.push_back(fmt::format(
            "A verbs device has {} queue pairs, which is ample (--qps sets it).", kAmpleQps));
    }
}

Result<NodeKind> NodeKinds::base_kind(const Inventory* own, const SlurmNode* slurm,
                                      bool is_local) const {
    const auto& machine = sources_.overrides.machine;
    NodeKind kind;
    if (machine) {
        kind.inventory = {"", machine->topology, static_cast<int>(machine->topology.cores.size()),
                          machine->devices};
        note_what_hwloc_lacks(kind);
    } else if (own != nullptr) {
        return NodeKind{*own};
    } else if (slurm != nullptr) {
        kind.inventory = {"", topology_of(*slurm), std::max(slurm->schedulable_cores, 1)};
        kind.assumed.emplace_back(
            "Sockets and cores are Slurm's, with CPUs numbered in the usual way and devices "
            "equally near to all (--inventory gives the true layout).");
    } else {
        auto local = sources_.read_local();
        if (!local) return pass_on(local);
        kind.inventory = std::move(*local);
        if (is_local) return kind;
        kind.assumed.push_back(fmt::format(
            "Slurm was not asked, so the cores and devices are those of this machine, {} "
            "(--topology and --inventory give a node's own).",
            sources_.local_name));
    }
    if (slurm != nullptr) add_slurms_devices(kind, *slurm);
    return kind;
}

Result<std::shared_ptr<const NodeKind>> NodeKinds::of(const std::string& name,
                                                      const SlurmNode* slurm) {
    const auto recorded = sources_.recorded.find(name);
    const Inventory* own = recorded == sources_.recorded.end() ? nullptr : recorded->second.get();
    // Slurm speaks for this machine too, so that the plan is the same whichever node it is made on.
    const bool is_local = name == sources_.local_name && slurm == nullptr;
    std::vector<int> shape;
    if (slurm != nullptr) {
        shape = {slurm->sockets, slurm->cores, slurm->threads, slurm->schedulable_cores,
                 amount_on(slurm->gres, sources_.gres)};
    }
    auto& shared = kinds_[{own, is_local, shape}];
    if (shared) return shared;
    auto kind = base_kind(own, slurm, is_local);
    if (!kind) return pass_on(kind);
    apply(*kind, sources_.overrides);
    add_verbs_devices(*kind, sources_.overrides.machine || own != nullptr || slurm == nullptr);
    if (slurm != nullptr && !sources_.overrides.contexts) kind->gres = shape.back();
    shared = std::make_shared<NodeKind>(std::move(*kind));
    return shared;
}

}  // namespace berth::cli
