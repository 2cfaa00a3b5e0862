#include "cli/plan/drawing.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/text.hpp"

namespace berth::cli {
namespace {

constexpr size_t kDrawingWidth = 100;
constexpr size_t kMostRanksListed = 4;

std::string ranges_of(const std::set<int>& numbers) {
    return format_ranges({numbers.begin(), numbers.end()});
}

// Two rows, with a column for each core.
std::string draw_cores(const std::vector<std::pair<std::string, std::string>>& cells) {
    size_t width = 0;
    for (const auto& [top, bottom] : cells) width = std::max({width, top.size(), bottom.size()});
    const size_t columns = std::max<size_t>(1, (kDrawingWidth - 12) / ++width);
    std::string text;
    for (size_t first = 0; first < cells.size(); first += columns) {
        std::string tops = "  |    CPUs ";
        std::string bottoms = "  |    ranks";
        for (size_t c = first; c < std::min(first + columns, cells.size()); ++c) {
            tops += fmt::format("{:>{}}", cells[c].first, width);
            bottoms += fmt::format("{:>{}}", cells[c].second, width);
        }
        text += fmt::format("{}\n{}\n", tops, bottoms);
    }
    return text;
}

class Drawing {
  public:
    Drawing(const Inventory& inventory, const Grant& grant, const std::vector<int>& numbers,
            const RankGpus& gpus)
        : inventory_(inventory), grant_(grant), numbers_(numbers), gpus_(gpus) {
        for (size_t r = 0; r < grant.ranks.size(); ++r) {
            for (const int cpu : grant.ranks[r].cpus) ranks_on_[cpu].push_back(numbers[r]);
        }
        if (grant.ranks.empty()) return;
        progress_.insert(grant.ranks[0].progress_cpus.begin(), grant.ranks[0].progress_cpus.end());
    }

    std::string text() {
        std::map<int, std::vector<const Core*>> sockets;
        for (const Core& core : inventory_.topology.cores) sockets[core.package].push_back(&core);
        std::string text;
        for (const auto& [socket, cores] : sockets) text += socket_text(socket, cores);
        for (int gpu = 0; gpu < std::ssize(inventory_.topology.gpus); ++gpu) text += gpu_text(gpu);
        for (const Device& device : inventory_.devices) text += device_text(device);
        if (inventory_.devices.empty()) text += "  +- no fabric device\n";
        if (!progress_.empty()) text += "  P is a progress core.\n";
        return text + (abridged_ ? "  R+N is rank R and N more.\n" : "");
    }

  private:
    // "3", "3,19", "3+16" for rank 3 and 16 more, "P" for a progress core, "." for an idle one.
    std::string ranks_cell(const Core& core) {
        std::set<int> ranks;
        for (const int cpu : core.cpus) ranks.insert(ranks_on_[cpu].begin(), ranks_on_[cpu].end());
        if (ranks.empty()) return progress_.contains(core.cpus[0]) ? "P" : ".";
        if (ranks.size() <= kMostRanksListed) return ranges_of(ranks);
        abridged_ = true;
        return fmt::format("{}+{}", *ranks.begin(), ranks.size() - 1);
    }

    std::string socket_text(int socket, const std::vector<const Core*>& cores) {
        std::set<int> numa;
        std::vector<std::pair<std::string, std::string>> cells;
        for (const Core* core : cores) {
            numa.insert(core->numa);
            cells.emplace_back(format_ranges(core->cpus), ranks_cell(*core));
        }
        return fmt::format("  +- socket {}: {}, NUMA {}\n{}", socket,
                           count_of(std::ssize(cores), "core"), ranges_of(numa),
                           grant_.ranks.empty() ? "" : draw_cores(cells));
    }

    std::string place_text(const std::vector<int>& beside) const {
        const std::set<int> cpus(beside.begin(), beside.end());
        std::set<int> sockets;
        std::set<int> numa;
        size_t near = 0;
        for (const Core& core : inventory_.topology.cores) {
            if (!cpus.contains(core.cpus[0])) continue;
            sockets.insert(core.package);
            numa.insert(core.numa);
            ++near;
        }
        if (near == 0 || near == inventory_.topology.cores.size()) return "";
        return fmt::format(" (socket {}, NUMA {})", ranges_of(sockets), ranges_of(numa));
    }

    // "ranks 0-3", of those for which `has` is true, or empty.
    template <class Has>
    std::string ranks_text(Has has) const {
        std::vector<int> ranks;
        for (size_t r = 0; r < grant_.ranks.size(); ++r) {
            if (has(r)) ranks.push_back(numbers_[r]);
        }
        if (ranks.empty()) return "";
        return (ranks.size() == 1 ? "rank " : "ranks ") + format_ranges(ranks);
    }

    std::string gpu_text(int gpu) const {
        const Topology& topology = inventory_.topology;
        std::vector<std::string> nearest;
        int most = kOneSwitch;
        for (const Device& device : inventory_.devices) {
            const int shared =
                shared_bridges(topology.above_gpu(gpu), topology.above_device(device.name));
            if (shared > most) nearest.clear();
            if (shared >= most) nearest.push_back(printable(device.name));
            most = std::max(most, shared);
        }
        const std::string ranks = ranks_text([&](size_t r) {
            return r < gpus_.size() && std::count(gpus_[r].begin(), gpus_[r].end(), gpu) > 0;
        });
        return fmt::format("  +- GPU {}{}{}{}{}{}\n", gpu, place_text(topology.gpus[gpu]),
                           nearest.empty() ? "" : ", on a PCIe switch with ",
                           join(nearest, " and "), ranks.empty() ? "" : ": ", ranks);
    }

    // The state of a device's ports. That an HFI's is on Omni-Path goes without saying.
    static std::vector<std::string> port_texts(const Device& device) {
        if (!device.active) return {"its port is down"};
        std::vector<std::string> texts;
        for (const Port& port : device.ports) {
            if (device.hfi && device.ports.size() == 1) break;
            std::string text = device.ports.size() > 1 ? fmt::format("port {} ", port.number) : "";
            text += port.active ? printable(port.fabric.link_layer) : "down";
            if (port.active && port.gbps > 0) text += fmt::format(" at {} Gbit/s", port.gbps);
            texts.push_back(std::move(text));
        }
        return texts;
    }

    std::string device_text(const Device& device) const {
        std::vector<std::string> uses = port_texts(device);
        if (device.hfi) {
            uses.push_back(fmt::format("{} of {}",
                                       amount_on(grant_.resources.contexts, device.name),
                                       count_of(device.contexts, "context")));
        }
        if (const int qps = amount_on(grant_.resources.qps, device.name); qps > 0) {
            uses.push_back(count_of(qps, "queue pair"));
        } else if (device.active && !device.hfi && !grant_.ranks.empty()) {
            uses.emplace_back(device.outclassed ? "left out, as the node has a better one"
                              : device.qps == 0
                                  ? "its count of queue pairs is not known (--qps sets it)"
                                  : "not used");
        }
        const std::string ranks = ranks_text([&](size_t r) {
            const std::vector<std::string> its = grant_.ranks[r].verbs_devices();
            return std::count(its.begin(), its.end(), device.name) > 0;
        });
        return fmt::format("  +- {}{}{}{}\n{}{}", printable(device.name), place_text(device.cpus),
                           uses.empty() ? "" : ": ", join(uses, ", "), sharers_text(device),
                           ranks.empty() ? "" : fmt::format("  |    verbs: {}\n", ranks));
    }

    std::string sharers_text(const Device& device) const {
        std::map<int, std::vector<int>> shared;
        std::vector<int> alone;
        for (size_t r = 0; r < grant_.ranks.size(); ++r) {
            if (!uses_hfi(grant_.ranks[r], device)) continue;
            (grant_.ranks[r].sharers > 1 ? shared[context_of(grant_, r)] : alone)
                .push_back(numbers_[r]);
        }
        std::string text;
        for (const auto& [context, ranks] : shared) {
            text += fmt::format("  |    context {}: ranks {}\n", context, format_ranges(ranks));
        }
        if (alone.empty()) return text;
        return text + fmt::format("  |    {} each, not shared: ranks {}\n",
                                  count_of(grant_.ranks[0].endpoints, "context"),
                                  format_ranges(alone));
    }

    const Inventory& inventory_;
    const Grant& grant_;
    const std::vector<int>& numbers_;
    const RankGpus& gpus_;
    std::map<int, std::vector<int>> ranks_on_;  // By CPU.
    std::set<int> progress_;
    bool abridged_ = false;
};

}  // namespace

bool uses_hfi(const RankGrant& rank, const Device& device) {
    return device.hfi && std::count(rank.hfi_units.begin(), rank.hfi_units.end(), device.unit) > 0;
}

int context_of(const Grant& grant, size_t local_index) {
    const Seat& seat = grant.seats[local_index];
    return seat.index * grant.ranks[local_index].endpoints % seat.contexts;
}

std::string draw_node(const Inventory& inventory, const Grant* grant,
                      const std::vector<int>& numbers, const RankGpus& gpus) {
    const Grant nothing;
    return Drawing(inventory, grant != nullptr ? *grant : nothing, numbers, gpus).text();
}

}  // namespace berth::cli
