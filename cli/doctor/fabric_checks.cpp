#include "cli/doctor/fabric_checks.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "reservation/planner/quota.hpp"
#include "reservation/planner/verbs_budget.hpp"

namespace berth::cli {
namespace {

std::vector<std::string> gres_lines(const Site& site, const Policy& policy, int count) {
    const std::string name = policy.gres.empty() ? "hfi" : policy.gres;
    return {"in slurm.conf, add to GresTypes and to the node's line:",
            fmt::format("  GresTypes={}", name),
            fmt::format("  NodeName={} Gres={}:{}", site.node, name, count),
            "in gres.conf:",
            fmt::format("  NodeName={} Name={} Count={} Flags=CountOnly", site.node, name, count),
            fmt::format("and have gres={} on Berth's line in plugstack.conf.", name)};
}

// Whether tasks get srun's locked-memory limit, as they do by default.
bool propagates_limit(const Site& site) {
    if (site.slurm.settings.contains("propagateresourcelimitsexcept")) {
        return !lists(site.slurm.settings, "propagateresourcelimitsexcept", "memlock") &&
               !lists(site.slurm.settings, "propagateresourcelimitsexcept", "all");
    }
    return !site.slurm.settings.contains("propagateresourcelimits") ||
           lists(site.slurm.settings, "propagateresourcelimits", "memlock") ||
           lists(site.slurm.settings, "propagateresourcelimits", "all");
}

}  // namespace

HfiCounts count_hfis(const LocalNode& fabric, const Policy& policy) {
    HfiCounts counts;
    for (Device device : fabric.devices) {
        device.active = true;
        counts.hfis += device.hfi ? 1 : 0;
        counts.contexts += device.contexts;
        counts.usable += usable_contexts(device, policy);
    }
    return counts;
}

std::vector<std::string> more_contexts_fix(int wanted, int hfis, const Policy& policy) {
    return {"Put this in /etc/modprobe.d/hfi1.conf, rebuild the initramfs, and reboot:",
            fmt::format("  options hfi1 num_user_contexts={}",
                        (wanted + hfis - 1) / hfis + policy.keep_free)};
}

Findings check_devices(const LocalNode& fabric) {
    Findings found;
    const auto& devices = fabric.devices;
    const bool any_up =
        std::any_of(devices.begin(), devices.end(), [](const Device& d) { return d.active; });
    const bool any_hfi_up = std::any_of(devices.begin(), devices.end(),
                                        [](const Device& d) { return d.hfi && d.active; });
    for (const Device& device : devices) {
        if (device.active) {
            found.push_back({Level::ok, "devices", device.name + " has an active port"});
        } else {
            // A second device is often left without a cable, and steps run on the first.
            found.push_back(
                {(device.hfi ? any_hfi_up : any_up) ? Level::warning : Level::error,
                 "devices",
                 device.name + " is down: it has no active port, so no job gets any of it",
                 {"Check its cable and that the fabric's subnet manager runs. To see the port:",
                  fmt::format("  grep . /sys/class/infiniband/{}/ports/*/*state", device.name)}});
        }
        if (!device.renamed()) continue;
        found.push_back(
            {Level::error,
             "devices",
             fmt::format("{} has been renamed from hfi1_{}, and libpsm2 cannot see it", device.name,
                         device.unit),
             {"Put this in /etc/udev/rules.d/60-rdma-persistent-naming.rules, and reboot:",
              R"(  ACTION=="add", SUBSYSTEM=="infiniband", PROGRAM="rdma_rename %k NAME_KERNEL")"}});
    }
    for (const std::string& file : fabric.closed_files) {
        found.push_back(
            {Level::error,
             "devices",
             file + " is missing, or users cannot open it",
             {"The driver makes it with mode 666. Look for a udev rule that changes it:",
              "  grep -r hfi1 /etc/udev/rules.d"}});
    }
    for (const std::string& address : fabric.unbound_hfis) {
        found.push_back(
            {Level::error,
             "devices",
             fmt::format("the HFI at {} has no driver", address),
             {"Load it, and if that fails read why:", "  modprobe hfi1", "  dmesg | grep hfi1"}});
    }
    if (found.empty()) found.push_back({Level::ok, "devices", "this node has no fabric device"});
    return found;
}

Findings check_contexts(const LocalNode& fabric, const Site& site) {
    const Policy policy = site.policy.in("");
    const auto [hfis, contexts, usable] = count_hfis(fabric, policy);
    if (hfis == 0) return {};
    const std::string counts =
        fmt::format("{} for {}{}", count_of(usable, "context"), count_of(fabric.cores, "core"),
                    usable < contexts ? fmt::format(", after keep_free={}", policy.keep_free) : "");
    if (usable == 0 && contexts > 0) {
        return {{Level::error,
                 "contexts",
                 fmt::format("keep_free={} leaves jobs none of {}", policy.keep_free,
                             count_of(contexts, "context")),
                 {"Lower keep_free in plugstack.conf."}}};
    }
    if (usable >= fabric.cores) return {{Level::ok, "contexts", counts}};
    if (contexts >= hfis * kNearlyAllContexts) {
        return {{Level::ok, "contexts", counts + ", which is about all that the chip has"}};
    }
    Finding finding{
        Level::warning, "contexts",
        fmt::format("only {}, so ranks must share them, and at most {} fit at max_share={}", counts,
                    usable * policy.max_share, policy.max_share),
        more_contexts_fix(fabric.cores, hfis, policy)};
    if (policy.gres.empty()) {
        finding.fix.emplace_back("Or let Slurm queue jobs on the contexts that there are:");
        for (auto& line : gres_lines(site, policy, usable)) finding.fix.push_back(std::move(line));
    }
    return {finding};
}

Findings check_gres(const LocalNode& fabric, const Site& site) {
    Policy policy = site.policy.in("");
    for (const auto& [partition, settings] : site.slurm.partitions) {
        if (policy.gres.empty()) policy.gres = site.policy.in(partition).gres;
    }
    const auto& node = site.slurm.node;
    const auto [hfis, contexts, usable] = count_hfis(fabric, policy);
    const std::string name = policy.gres.empty() ? "hfi" : policy.gres;
    const int count = node ? amount_on(node->gres, name) : 0;
    if (count > 0 && hfis == 0) {
        return {{Level::error,
                 "gres",
                 fmt::format("slurm.conf gives this node {}:{}, and it has no HFI", name, count),
                 {"If it should have one, see whether the card is still on the bus:",
                  "  lspci -d 8086:24f0"}}};
    }
    if (policy.gres.empty()) return {};
    const auto wrong = [&, right = usable](Level level, std::string message) {
        Finding finding{level, "gres", std::move(message), gres_lines(site, policy, right)};
        finding.fix[0][0] = 'I';
        return Findings{finding};
    };
    if (!lists(site.slurm.settings, "grestypes", name)) {
        return wrong(
            Level::error,
            fmt::format("gres={} is not in GresTypes, so no job can be promised contexts", name));
    }
    if (!node || hfis == 0) return {};
    const std::string counts =
        fmt::format("slurm.conf gives this node {}:{}, and it has {} for jobs", name, count,
                    count_of(usable, "context"));
    if (count == usable) return {{Level::ok, "gres", counts}};
    return wrong(count == 0 || count > usable ? Level::error : Level::warning, counts);
}

Findings check_locked_memory(const LocalNode& fabric, const Site& site) {
    Findings found;
    const auto too_low = [](const char* whose, uint64_t limit) {
        return fmt::format("{} locked-memory limit is {} KiB, and each rank needs at least {} KiB",
                           whose, limit >> 10, kLockedMemoryNeed >> 10);
    };
    if (fabric.slurmd_limit && *fabric.slurmd_limit < kLockedMemoryNeed) {
        found.push_back({fabric.devices.empty() ? Level::warning : Level::error,
                         "memlock",
                         too_low("slurmd's", *fabric.slurmd_limit),
                         {"Add this with `systemctl edit slurmd`, and restart slurmd:",
                          "  [Service]", "  LimitMEMLOCK=infinity"}});
    }
    if (fabric.own_limit && *fabric.own_limit < kLockedMemoryNeed && propagates_limit(site)) {
        found.push_back(
            {Level::warning,
             "memlock",
             too_low("this shell's", *fabric.own_limit),
             {"srun hands it on to its tasks. Raise `ulimit -l`, or put this in slurm.conf:",
              "  PropagateResourceLimitsExcept=MEMLOCK"}});
    }
    if (found.empty()) {
        const auto limit = fabric.slurmd_limit;
        found.push_back(
            {Level::ok, "memlock",
             limit ? fmt::format("slurmd may lock {} KiB: enough to start, though most MPIs "
                                 "want LimitMEMLOCK=infinity",
                                 *limit >> 10)
                   : "no low limit on locked memory"});
    }
    return found;
}

}  // namespace berth::cli
