#include "cli/plan/plan.hpp"

#include <sysexits.h>

#include <filesystem>
#include <fstream>

#include "cli/plan/node_names.hpp"
#include "cli/plan/plan_output.hpp"
#include "cli/site/this_node.hpp"
#include "common/text.hpp"
#include "reservation/environment/marks.hpp"

namespace berth::cli {
namespace {

// One run of the command. It collects what it assumes as it goes.
class Planning {
  public:
    Planning(const PlanArguments& arguments, const Site& site, const Environment& environment)
        : given_(arguments), site_(site), environment_(environment) {}

    Result<StepPlan> plan() {
        if (asks_slurm() || needs_default_partition()) {
            if (auto pinged = ping_controller(); !pinged) silence_ = pinged.error().message;
        }
        auto wish = read_wish();
        if (!wish) return pass_on(wish);
        if (auto known = read_recorded().and_then([&] { return find_cluster(); }); !known)
            return pass_on(known);
        const auto hosts = read_hosts();
        if (!hosts) return pass_on(hosts);
        auto nodes = find_nodes(*hosts, *wish);
        if (!nodes) return pass_on(nodes);
        if (is_for_partition() || is_for_inventory())
            *nodes = copies_of(tightest_of(*nodes, *wish));
        if (given_.ranks) {
            if (auto spread = spread_ranks(*nodes, *given_.ranks, *wish); !spread)
                return pass_on(spread);
        }
        return plan_nodes(*nodes, *wish);
    }

    std::vector<std::string> assumed;

  private:
    bool names_hosts() const { return !given_.hostfile.empty() || !given_.nodelist.empty(); }

    bool has_slurm() const {
        return !given_.no_slurm &&
               (site_.slurm_conf_path || environment_.contains("SLURM_CONF_SERVER"));
    }

    // On a login node, this machine says nothing of where the step would run.
    bool is_for_partition() const {
        return has_slurm() && !site_.slurm.node && !names_hosts() && given_.topology.empty() &&
               !given_.contexts && !given_.hfis;
    }

    bool asks_slurm() const { return has_slurm() && (names_hosts() || is_for_partition()); }

    // With no Slurm and no hosts, an inventory that the user gives stands for the partition.
    bool is_for_inventory() const {
        return !given_.inventory.empty() && !names_hosts() && !asks_slurm() &&
               !recorded_.inventories.contains(site_.node);
    }

    bool needs_default_partition() const {
        return given_.partition.empty() && has_slurm() &&
               (is_for_partition() || site_.policy.depends_on_partition());
    }

    std::vector<std::string> recorded_names() const {
        std::vector<std::string> names;
        for (const auto& [name, inventory] : recorded_.inventories) names.push_back(name);
        return names;
    }

    // While the controller is down, the recorded nodes are the cluster.
    Result<> find_cluster() {
        if (!asks_slurm()) return {};
        if (silence_.empty()) {
            auto known = ask_for_nodes();
            if (!known) return fail("{}; --no-slurm plans without Slurm", known.error().message);
            cluster_ = std::move(*known);
            return {};
        }
        if (recorded_.inventories.empty()) {
            return fail(
                "{}, and there is no {}; give --inventory, or --no-slurm to plan without Slurm",
                silence_, kInventoryFileName);
        }
        assumed.push_back(printable(silence_) + ", so the recorded nodes are all that there are.");
        std::vector<std::string> names = recorded_names();
        const auto partition = site_.slurm.partitions.find(partition_);
        if (is_for_partition() && partition != site_.slurm.partitions.end())
            names = site_.slurm.nodes_in(partition->second, std::move(names));
        for (std::string& name : names) cluster_.push_back({.name = std::move(name)});
        return {};
    }

    Result<std::string> find_default_partition() const {
        if (silence_.empty()) return ask_for_default_partition();
        for (const auto& [name, settings] : site_.slurm.partitions) {
            if (lists(settings, "default", "yes")) return name;
        }
        return "";
    }

    Result<std::vector<Host>> hosts_of_partition() const {
        std::vector<Host> hosts;
        for (const SlurmNode& node : cluster_) {
            const auto its = split(node.partitions, ",");
            if (!silence_.empty() || std::find(its.begin(), its.end(), partition_) != its.end())
                hosts.push_back({node.name});
        }
        if (!hosts.empty()) return hosts;
        return fail("{} is not a compute node, and {}; give --partition, --nodelist or --topology",
                    site_.node,
                    partition_.empty() ? "there is no default partition"
                                       : "there are no nodes in partition " + partition_);
    }

    std::vector<StepNode> copies_of(const StepNode& model) {
        assumed.push_back(fmt::format(
            "Every node is like {}, which takes the fewest ranks in {} (--nodelist names nodes).",
            model.name,
            printable(is_for_inventory() ? given_.inventory : "partition " + partition_)));
        std::vector<StepNode> nodes(given_.nodes.value_or(1), model);
        for (size_t n = 1; n < nodes.size(); ++n) nodes[n].name += fmt::format("+{}", n);
        return nodes;
    }

    Result<std::string> find_partition() {
        if (!given_.partition.empty()) {
            if (!has_slurm() || !site_.slurm_conf_path ||
                site_.slurm.partitions.contains(given_.partition)) {
                return given_.partition;
            }
            assumed.push_back(fmt::format("There is a partition {}, though slurm.conf has none.",
                                          printable(given_.partition)));
            return given_.partition;
        }
        if (!needs_default_partition()) return "";
        return find_default_partition().map([&](const std::string& name) {
            assumed.push_back(fmt::format(
                "The job is in the default partition, {} (--partition names another).", name));
            return name;
        });
    }

    Result<StepWish> read_wish() {
        const auto options = resolve_options(given_.options, environment_);
        if (!options) return pass_on(options);
        const auto partition = find_partition();
        if (!partition) return pass_on(partition);
        partition_ = *partition;
        StepWish wish{site_.policy.in(partition_), *options, without_exports(environment_),
                      given_.gpus_per_task};

        const auto& line = site_.plugstack.berth;
        assumed.push_back(
            line ? fmt::format("The policy is that of {}.", line->place)
                 : "The policy is the default, as no plugstack.conf here loads Berth.");
        for (const std::string& error : site_.policy.errors()) assumed.push_back(error);
        if (wish.policy.mode == Mode::observe) {
            assumed.emplace_back("Berth is on. The site has mode=observe, which changes no step.");
        }
        if (!wish.policy.gres.empty()) {
            assumed.push_back(
                fmt::format("The job has all of each node's GRES {}.", wish.policy.gres));
        }
        std::vector<std::string> settings;
        for (const auto& [name, value] : wish.environment) {
            if (name.starts_with("PSM2_") || name == "HFI_UNIT" ||
                name.starts_with("SLURM_BERTH_HFI") || name.starts_with("SLURM_BERTH_VERBS")) {
                settings.push_back(printable(name));
            }
        }
        if (!settings.empty()) {
            assumed.push_back(fmt::format("The step has this shell's {}.", join(settings, ", ")));
        }
        return wish;
    }

    Result<std::vector<Host>> read_hosts() {
        if (!given_.hostfile.empty()) return read_hostfile(given_.hostfile);
        if (!given_.ranks) return fail("plan needs --ranks N or --hostfile FILE");
        if (is_for_partition()) return hosts_of_partition();
        std::vector<Host> hosts;
        if (!given_.nodelist.empty()) {
            const auto names = expand_hostlist(given_.nodelist);
            if (!names) return fail("--nodelist: {}", names.error().message);
            for (const std::string& name : *names) hosts.push_back({name});
            return hosts;
        }
        if (is_for_inventory()) {
            for (const std::string& name : recorded_names()) hosts.push_back({name});
            return hosts;
        }
        if (given_.topology.empty()) {
            assumed.push_back(fmt::format(
                "The step runs on {}this machine, {}{}.", given_.nodes > 1 ? "nodes like " : "",
                site_.node,
                has_slurm() && !site_.slurm.node
                    ? ", which slurm.conf does not list as a node (--nodelist names nodes)"
                    : ""));
        }
        const std::string stem = given_.topology.empty()
                                     ? site_.node
                                     : std::filesystem::path(given_.topology).stem().native();
        if (given_.nodes.value_or(1) == 1) return std::vector<Host>{{stem}};
        for (int n = 0; n < given_.nodes; ++n) hosts.push_back({fmt::format("node{}", n)});
        return hosts;
    }

    Result<FactSources> find_sources() {
        FactSources sources;
        sources.overrides.contexts = given_.contexts;
        sources.overrides.hfis = given_.hfis;
        sources.overrides.qps = given_.qps;
        sources.local_name = site_.node;
        sources.read_local = [this] { return read_inventory(site_); };
        if (!given_.topology.empty()) {
            auto machine = load_machine(given_.topology);
            if (!machine) return pass_on(machine);
            sources.overrides.machine = std::move(*machine);
        }
        return sources;
    }

    Result<> read_recorded() {
        // With --topology, only the names and addresses are of use.
        if (!given_.topology.empty() && !asks_slurm()) return {};
        const std::string file = names_hosts() || is_for_partition()
                                     ? find_inventory_file(given_.inventory, site_.slurm_conf_path)
                                     : given_.inventory;
        if (file.empty()) return {};
        assumed.push_back(fmt::format("The nodes in {} are still as it records them.", file));
        return read_inventories(file).map(
            [&](RecordedNodes nodes) { recorded_ = std::move(nodes); });
    }

    // Null unless Slurm is asked.
    Result<const SlurmNode*> find_in_cluster(NodeNames& names, const std::string& name) const {
        if (!asks_slurm()) return nullptr;
        auto found = names.find(name);
        if (found || silence_.empty()) return found;
        return fail("{}, and {} is not among the recorded nodes", silence_, name);
    }

    Result<> note_counts(const std::vector<Host>& hosts, size_t nodes) {
        if (given_.hostfile.empty()) return {};
        const auto counted = [](const Host& host) { return host.ranks.has_value(); };
        if (given_.ranks && std::any_of(hosts.begin(), hosts.end(), counted)) {
            assumed.emplace_back(
                "--ranks takes the place of the hostfile's counts; max_slots holds.");
        } else if (!given_.ranks && hosts.size() == nodes &&
                   !std::all_of(hosts.begin(), hosts.end(), counted)) {
            if (given_.format == HostfileFormat::openmpi) {
                return fail(
                    "{} has a host without a count, which to Open MPI means a rank for each core; "
                    "give the total with --ranks",
                    given_.hostfile);
            }
            assumed.emplace_back(
                "A host without a count has one rank, as under srun and Hydra. Open MPI would give "
                "it one for each core (--ranks spreads a total).");
        }
        return {};
    }

    // Without --ranks, the nodes get the hostfile's, in its order.
    Result<std::vector<StepNode>> find_nodes(const std::vector<Host>& hosts, const StepWish& wish) {
        auto sources = find_sources();
        if (!sources) return pass_on(sources);
        if (given_.topology.empty()) sources->recorded = recorded_.inventories;
        if (auto own = own_addresses(); own && site_.slurm.node)
            recorded_.addresses[site_.node] = std::move(*own);
        sources->gres = gres_of_contexts(wish.policy, cluster_);
        sources->rails = wish.options.rails;
        sources->verbs_rails = wish.options.verbs_rails;
        NodeKinds kinds(std::move(*sources), wish.policy);
        NodeNames names(cluster_, resolve_host, recorded_.addresses);
        if (!asks_slurm() && names_hosts() && hosts.size() > 1) {
            assumed.emplace_back(
                "Different host names are different nodes, as Slurm was not asked.");
        }

        std::vector<StepNode> nodes;
        std::map<std::string, size_t> by_spelling;
        std::map<const SlurmNode*, size_t> by_slurm;
        int next_rank = 0;
        for (const Host& host : hosts) {
            const std::string spelling = lower_case(host.name);
            const auto [at, is_new] = by_spelling.try_emplace(spelling, nodes.size());
            if (is_new) {
                const std::string& name =
                    spelling == "localhost" && asks_slurm() ? site_.node : host.name;
                const auto slurm = find_in_cluster(names, name);
                if (!slurm) return pass_on(slurm);
                if (asks_slurm())
                    at->second = by_slurm.try_emplace(*slurm, nodes.size()).first->second;
                if (at->second == nodes.size()) {
                    nodes.push_back({asks_slurm() ? (*slurm)->name : name});
                    const bool named = names_hosts() || asks_slurm() || is_for_inventory();
                    auto kind = kinds.of(named ? nodes.back().name : site_.node,
                                         silence_.empty() ? *slurm : nullptr);
                    if (!kind) return pass_on(kind);
                    nodes.back().kind = *kind;
                }
            }
            StepNode& node = nodes[at->second];
            if (host.most) node.most = std::min(node.most.value_or(0) + *host.most, kMaxRanks);
            const int ranks = given_.ranks ? 0 : host.ranks.value_or(1);
            if (next_rank + ranks > kMaxRanks) {
                return fail("{} has more ranks than the limit of {}", given_.hostfile, kMaxRanks);
            }
            for (int n = 0; n < ranks; ++n) node.ranks.push_back(next_rank++);
        }
        return note_counts(hosts, nodes.size()).map([&] { return std::move(nodes); });
    }

    const PlanArguments& given_;
    const Site& site_;
    const Environment& environment_;
    std::string partition_;
    std::string silence_;  // Why the controller cannot be asked. Empty if it can, or need not be.
    RecordedNodes recorded_;
    std::vector<SlurmNode> cluster_;  // Empty unless Slurm is asked.
};

}  // namespace

Result<Answer> run_plan(const PlanArguments& arguments, const Site& site,
                        const Environment& environment) {
    Planning planning(arguments, site, environment);
    const auto plan = planning.plan();
    if (!plan) return pass_on(plan);
    Answer answer{(arguments.json ? plan_json : plan_text)(*plan, planning.assumed),
                  plan->fits() ? 0 : EX_UNAVAILABLE};
    const std::string& file = arguments.write_hostfile;
    if (file.empty()) return answer;
    if (plan->fits()) {
        std::ofstream out(file);
        out << hostfile_text(runs_of(*plan), arguments.format) << std::flush;
        if (!out) return fail_errno("cannot write {}", file);
    }
    if (!arguments.json) {
        answer.text +=
            fmt::format("\n{} {}.\n", plan->fits() ? "Wrote" : "Did not write", printable(file));
    }
    return answer;
}

}  // namespace berth::cli
