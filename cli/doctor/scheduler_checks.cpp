#include "cli/doctor/scheduler_checks.hpp"

#include <algorithm>

#include "cli/output.hpp"
#include "common/text.hpp"

namespace berth::cli {
namespace {

constexpr int kDefaultJobsOnCore = 4;  // Slurm's, for a bare FORCE or YES.
constexpr size_t kMostPartitionsNamed = 4;

// For a step of up to 48 nodes, by slurm.conf's manual. Berth's are srun's and the agent's.
constexpr int kSlurmsPorts = 4;
constexpr int kBerthsPorts = 2;

int jobs_on_core(const ConfValues& partition) {
    const std::string value = lower_case(lookup(partition, "oversubscribe").value_or(""));
    const auto parts = split(value, ":");
    if (parts.empty() || (parts[0] != "force" && parts[0] != "yes")) return 1;
    return parse_number<uint16_t>(parts.back()).value_or(kDefaultJobsOnCore);
}

// The partitions of this node in which a setting puts more than one job on a core.
struct Overlap {
    std::vector<std::string> partitions;
    int jobs = 1;          // The most on a core.
    bool has_gres = true;  // In all of them, Slurm counts the contexts.
};

template <class JobsOnCore>
Overlap overlap_in(const Site& site, JobsOnCore jobs_in) {
    Overlap overlap;
    for (const auto& [name, partition] : site.slurm.partitions) {
        const int jobs = jobs_in(partition);
        if (jobs <= 1 || !site.slurm.may_have_node(partition)) continue;
        overlap.partitions.push_back(name);
        overlap.jobs = std::max(overlap.jobs, jobs);
        overlap.has_gres = overlap.has_gres && !site.policy.in(name).gres.empty();
    }
    return overlap;
}

struct OverlapWords {
    const char* check;
    const char* setting;
    const char* effect;
    const char* way_out;
};

// A warning if the jobs on a core cannot all have a context for it.
Findings weigh(const Overlap& overlap, const OverlapWords& words, const LocalNode& fabric,
               const Site& site) {
    if (overlap.partitions.empty() || fabric.devices.empty()) return {};
    const Policy policy = site.policy.in("");
    const auto [hfis, contexts, usable] = count_hfis(fabric, policy);
    Finding finding{Level::ok, words.check,
                    fmt::format("with {} in partition {}, {}", words.setting,
                                some_of(overlap.partitions, kMostPartitionsNamed), words.effect)};
    if (hfis == 0) return {finding};
    if (overlap.has_gres) {
        finding.message += "; Slurm counts the contexts as a GRES, and queues jobs for them";
        return {finding};
    }
    const long long wanted = 1LL * overlap.jobs * fabric.cores;
    finding.message += fmt::format("; {} jobs on {} may want {} contexts, and this node has {}",
                                   overlap.jobs, count_of(fabric.cores, "core"), wanted, usable);
    if (usable >= wanted) return {finding};
    finding.level = Level::warning;
    if (wanted <= 1LL * hfis * (kNearlyAllContexts - policy.keep_free))
        finding.fix = more_contexts_fix(static_cast<int>(wanted), hfis, policy);
    finding.fix.insert(finding.fix.begin(),
                       "A later job's ranks share what is left, or wait and may then be refused.");
    finding.fix.push_back(fmt::format("{} {} where jobs use Omni-Path.",
                                      finding.fix.size() > 1 ? "Or set" : "Set", words.way_out));
    return {finding};
}

}  // namespace

Findings check_preempt(const LocalNode& fabric, const Site& site) {
    const ConfValues& cluster = site.slurm.settings;
    const Overlap preempted = overlap_in(site, [&](const ConfValues& partition) {
        const ConfValues& decides = partition.contains("preemptmode") ? partition : cluster;
        return lists(decides, "preemptmode", "suspend") ? 2 : 1;
    });
    // Only the cluster's line turns gang scheduling on, but a partition's can turn it off.
    const Overlap sliced = overlap_in(site, [&](const ConfValues& partition) {
        const bool gang =
            lists(cluster, "preemptmode", "gang") && !lists(partition, "preemptmode", "off");
        return gang ? jobs_on_core(partition) : 1;
    });
    Findings found = weigh(
        preempted,
        {"preempt", "PreemptMode=SUSPEND", "a suspended job keeps what it has open or was promised",
         "PreemptMode=REQUEUE or CANCEL"},
        fabric, site);
    const Findings gang = weigh(sliced,
                                {"preempt", "PreemptMode=GANG",
                                 "a job keeps what it has open or was promised between its turns",
                                 "OverSubscribe=NO or FORCE:1"},
                                fabric, site);
    found.insert(found.end(), gang.begin(), gang.end());
    return found;
}

Findings check_oversubscribe(const LocalNode& fabric, const Site& site) {
    return weigh(
        overlap_in(site, jobs_on_core),
        {"oversubscribe", "OverSubscribe", "the jobs' shares can add up to more than a device",
         "OverSubscribe=NO or FORCE:1"},
        fabric, site);
}

Findings check_ports(const LocalNode& fabric, const Site& site) {
    const std::string range = lookup(site.slurm.settings, "srunportrange").value_or("");
    const auto ends = split(range, "-");
    if (!site.plugstack.berth || ends.size() != 2) return {};
    const int first = parse_number<uint16_t>(ends[0]).value_or(0);
    const int ports = parse_number<uint16_t>(ends[1]).value_or(0) - first + 1;
    if (first == 0 || ports < 1) return {};  // Slurm itself refuses that.
    const int steps = ports / (kSlurmsPorts + kBerthsPorts);
    Finding finding{
        Level::ok, "ports",
        fmt::format("SrunPortRange has {}: enough for {} at once from one host with "
                    "Berth's PMI, and {} that are not declared",
                    count_of(ports, "port"), count_of(steps, "step"), ports / kSlurmsPorts)};
    const int wanted = std::max(fabric.cores, 1);
    if (steps >= wanted) return {finding};
    const int size = wanted * (kSlurmsPorts + kBerthsPorts);
    const int start = std::min(first, UINT16_MAX + 1 - size);
    finding.level = Level::warning;
    finding.fix = {fmt::format("A job may run a step on each of this node's {}. Widen the range in "
                               "slurm.conf, and in the firewall:",
                               count_of(wanted, "core")),
                   fmt::format("  SrunPortRange={}-{}", start, start + size - 1)};
    return {finding};
}

Findings check_controller(const Site& site) {
    if (!site.plugstack.berth) return {};
    std::vector<std::string> unproven, with_gres;
    for (const auto& [name, partition] : site.slurm.partitions) {
        if (!site.slurm.may_have_node(partition)) continue;
        const Policy policy = site.policy.in(name);
        if (site.policy.needs_proof(name)) unproven.push_back(name);
        if (policy.mode != Mode::observe && !policy.gres.empty()) with_gres.push_back(name);
    }
    Findings found;
    if (!unproven.empty()) {
        found.push_back({Level::ok, "controller",
                         fmt::format("a job in partition {} is held, even under observe, until the "
                                     "controller confirms that, as another's policy is stricter",
                                     some_of(unproven, kMostPartitionsNamed))});
    }
    // PrologFlags=X11 and RunInJob imply it.
    const ConfValues& settings = site.slurm.settings;
    if (!with_gres.empty() && !lists(settings, "prologflags", "contain") &&
        !lists(settings, "prologflags", "x11") && !lists(settings, "prologflags", "runinjob")) {
        found.push_back({Level::ok, "controller",
                         "without PrologFlags=Contain this node does not see every job end, so it "
                         "asks the controller before it reuses a job's GRES"});
    }
    return found;
}

}  // namespace berth::cli
