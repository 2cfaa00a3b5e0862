#include "reservation/planner/cores.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace berth {
namespace {

using Cpus = std::vector<int>;

// The step's cores in the topology's order, each cut down to the cpuset.
std::vector<Cpus> usable_cores(const Topology& topology, const StepRequest& request) {
    const Cpus allocated = cpus_of(topology, request.cores);
    const std::set<int> cpuset(request.cpuset.begin(), request.cpuset.end());
    std::set<int> allowed;
    for (const int cpu : allocated) {
        if (cpuset.empty() || cpuset.contains(cpu)) allowed.insert(cpu);
    }
    // Slurm numbers this node's cores in its own way, and the cpuset is what binds.
    if (allowed.empty()) allowed = cpuset;

    std::vector<Cpus> cores;
    for (const Core& core : topology.cores) {
        Cpus cpus;
        std::copy_if(core.cpus.begin(), core.cpus.end(), std::back_inserter(cpus),
                     [&](int cpu) { return allowed.contains(cpu); });
        if (!cpus.empty()) cores.push_back(std::move(cpus));
    }
    return cores;
}

Cpus cpus_between(const std::vector<Cpus>& cores, size_t first, size_t end) {
    Cpus cpus;
    for (size_t i = first; i < end; ++i) cpus.insert(cpus.end(), cores[i].begin(), cores[i].end());
    std::sort(cpus.begin(), cpus.end());
    return cpus;
}

// Removes the `count` cores of least `cost` and returns them. Both lists keep their order.
template <class Cost>
std::vector<Cpus> take_cheapest(std::vector<Cpus>& cores, size_t count, Cost cost) {
    std::vector<std::pair<decltype(cost(0)), size_t>> ranked;
    ranked.reserve(cores.size());
    for (size_t i = 0; i < cores.size(); ++i) ranked.emplace_back(cost(i), i);
    std::sort(ranked.begin(), ranked.end());
    std::vector<bool> chosen(cores.size());
    for (size_t i = 0; i < count; ++i) chosen[ranked[i].second] = true;
    std::vector<Cpus> taken;
    std::vector<Cpus> left;
    for (size_t i = 0; i < cores.size(); ++i) (chosen[i] ? taken : left).push_back(cores[i]);
    cores = std::move(left);
    return taken;
}

// Whole cores while there are enough, then one hardware thread each, then around again.
std::vector<Cpus> divide(const std::vector<Cpus>& cores, size_t ranks) {
    std::vector<Cpus> masks;
    const size_t count = cores.size();
    if (ranks <= count) {
        for (size_t r = 0; r < ranks; ++r) {
            masks.push_back(cpus_between(cores, r * count / ranks, (r + 1) * count / ranks));
        }
        return masks;
    }
    std::vector<std::pair<size_t, int>> threads;  // Every core's first, then every core's second.
    for (size_t level = 0, before = 1; before != threads.size() || level == 0; ++level) {
        before = threads.size();
        for (size_t core = 0; core < count; ++core) {
            if (level < cores[core].size()) threads.emplace_back(core, cores[core][level]);
        }
    }
    threads.resize(std::min(ranks, threads.size()));
    if (ranks == threads.size()) std::sort(threads.begin(), threads.end());
    for (size_t r = 0; r < ranks; ++r) masks.push_back({threads[r % threads.size()].second});
    return masks;
}

bool touches(const Cpus& core, const std::set<int>& cpus) {
    return std::any_of(core.begin(), core.end(), [&](int cpu) { return cpus.contains(cpu); });
}

// Any way through PCIe switches alone is shorter than one through a processor.
constexpr int kThroughProcessor = 16;

}  // namespace

std::vector<int> cpus_of(const Topology& topology, const std::vector<int>& cores) {
    std::set<int> cpus;
    if (topology.cores.empty()) return {};
    const size_t real = topology.cores.size();
    const bool made_up =
        std::any_of(cores.begin(), cores.end(), [&](size_t index) { return index >= real; });
    for (size_t i = 0; i < cores.size(); ++i) {
        const Core& core = topology.cores[made_up ? (cores[0] + i) % real : cores[i]];
        cpus.insert(core.cpus.begin(), core.cpus.end());
    }
    return {cpus.begin(), cpus.end()};
}

CorePlan plan_cores(const Topology& topology, const StepRequest& request, const Holdings& holdings,
                    const std::vector<int>& device_cpus, bool bind) {
    std::vector<Cpus> cores = usable_cores(topology, request);
    std::map<int, int> steps_on;
    for (const StepEntry& step : holdings.steps) {
        for (const int cpu : step.cpus) ++steps_on[cpu];
    }
    const auto load = [&](size_t core) {
        int most = 0;
        for (const int cpu : cores[core]) most = std::max(most, steps_on[cpu]);
        return most;
    };
    std::set<int> chosen;
    size_t unbound = 0;
    for (const RankRequest& rank : request.ranks) {
        chosen.insert(rank.mask.begin(), rank.mask.end());
        unbound += rank.mask.empty() ? 1 : 0;
    }
    const auto is_open = [&](const Cpus& core) { return !touches(core, chosen); };
    if (std::any_of(cores.begin(), cores.end(), is_open)) {
        std::erase_if(cores, std::not_fn(is_open));
    } else if (unbound == 0) {
        cores.clear();
    }

    CorePlan plan;
    const int spare = static_cast<int>(cores.size()) - (unbound > 0 ? 1 : 0);
    if (bind && spare > 0 && is_open(cores[0])) {
        plan.progress_cores = std::min(request.options.progress_cores.value_or(0), spare);
    }
    const Distance distance(topology, device_cpus);
    const auto progress = take_cheapest(cores, plan.progress_cores, [&](size_t core) {
        return std::tuple(distance.to(cores[core], {}), load(core), cores.size() - core);
    });
    plan.progress_cpus = cpus_between(progress, 0, progress.size());

    std::vector<Cpus> masks(unbound, cpus_between(cores, 0, cores.size()));
    if (bind && unbound > 0 && !cores.empty()) masks = divide(cores, unbound);

    std::set<int> used;
    size_t next = 0;
    for (const RankRequest& rank : request.ranks) {
        plan.cpus.push_back(rank.mask.empty() ? masks[next++] : rank.mask);
        used.insert(plan.cpus.back().begin(), plan.cpus.back().end());
    }
    plan.oversubscribed = request.ranks.size() > used.size();
    return plan;
}

Distance::Distance(const Topology& topology, const Device& device)
    : Distance(topology, device.cpus, topology.above_device(device.name)) {}

Distance::Distance(const Topology& topology, const std::vector<int>& device_cpus,
                   const Bridges& bridges)
    : topology_(topology) {
    const std::set<int> next_to(device_cpus.begin(), device_cpus.end());
    std::set<int> packages;
    for (const Core& core : topology.cores) {
        if (touches(core.cpus, next_to)) packages.insert(core.package);
    }
    for (const Core& core : topology.cores) {
        for (const int cpu : core.cpus) {
            hops_.resize(std::max<size_t>(hops_.size(), cpu + 1));
            const bool near = next_to.empty() || next_to.contains(cpu);
            hops_[cpu] = near ? 0 : packages.contains(core.package) ? 1 : 2;
        }
    }
    for (size_t gpu = 0; gpu < topology.gpus.size(); ++gpu) gpus_.push_back(to_gpu(gpu, bridges));
}

// The mean of the hops, from 0 to 200.
int Distance::to_cpus(const std::vector<int>& cpus) const {
    size_t sum = 0;
    for (const int cpu : cpus) sum += static_cast<size_t>(cpu) < hops_.size() ? hops_[cpu] : 2;
    return cpus.empty() ? 0 : static_cast<int>(100 * sum / cpus.size());
}

// Under one root port, it is the bridges that the GPU's traffic must climb. Beyond that it goes by
// the CPUs next to each, and then by whether they have one host bridge.
int Distance::to_gpu(size_t gpu, const Bridges& bridges) const {
    const Bridges its = topology_.above_gpu(gpu);
    const int shared = shared_bridges(its, bridges);
    if (shared >= kOneSwitch)
        return std::min(static_cast<int>(its.size()) - shared, kThroughProcessor - 1);
    return kThroughProcessor + 2 * to_cpus(topology_.gpus[gpu]) + (shared == 0 ? 1 : 0);
}

int Distance::to(const std::vector<int>& cpus, const std::vector<int>& gpus) const {
    // Ranks that all see several GPUs will each use one of them, most likely one beside its cores.
    std::optional<std::pair<bool, int>> nearest;
    for (const int gpu : gpus) {
        if (static_cast<size_t>(gpu) >= gpus_.size()) continue;
        const Cpus& beside = topology_.gpus[gpu];
        const bool remote = std::find_first_of(cpus.begin(), cpus.end(), beside.begin(),
                                               beside.end()) == cpus.end();
        const std::pair way(remote, gpus_[gpu]);
        if (!nearest || way < *nearest) nearest = way;
    }
    // Where a device cannot take both, a rank with a GPU comes before one without.
    return 1000 * (nearest ? nearest->second : 500) + to_cpus(cpus);
}

}  // namespace berth
