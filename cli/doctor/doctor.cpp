#include "cli/doctor/doctor.hpp"

#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "cli/doctor/cluster_checks.hpp"
#include "cli/doctor/fabric_checks.hpp"
#include "cli/doctor/hook_checks.hpp"
#include "cli/doctor/plugin_checks.hpp"
#include "cli/doctor/scheduler_checks.hpp"
#include "cli/doctor/state_checks.hpp"
#include "cli/site/this_node.hpp"
#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/inventory/topology.hpp"
#include "reservation/ledger/json.hpp"

namespace berth::cli {
namespace {

std::string small_file(const std::string& path) {
    return std::string(trim(read_file(path, 65536).value_or("")));
}

// Its hard limit, which is the most that a task can be given.
std::optional<uint64_t> slurmd_locked_memory() {
    for (const int pid : numbered_entries("/proc")) {
        if (small_file(fmt::format("/proc/{}/comm", pid)) != "slurmd") continue;
        const std::string limits = small_file(fmt::format("/proc/{}/limits", pid));
        for (const std::string_view line : split(limits, "\n")) {
            const auto words = split(line, " ");
            if (line.starts_with("Max locked memory") && words.size() > 4)
                return parse_number<uint64_t>(words[4]);
        }
    }
    return std::nullopt;
}

std::vector<std::string> hfis_without_driver() {
    std::vector<std::string> addresses;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator("/sys/bus/pci/devices", error)) {
        if (std::filesystem::exists(entry.path() / "driver", error)) continue;
        const std::string id = small_file(entry.path() / "device");
        if ((id == "0x24f0" || id == "0x24f1") && small_file(entry.path() / "vendor") == "0x8086") {
            addresses.push_back(entry.path().filename());
        }
    }
    return addresses;
}

LocalNode read_fabric(const Site& site, std::vector<Device> devices) {
    const auto facts = stored_facts(site.policy.in(""), devices);
    LocalNode fabric{
        .devices = make_inventory("", std::move(devices), facts.value_or(NodeFacts{})).devices,
        .cores = schedulable_cores(site, facts).value_or(0),
        .unbound_hfis = hfis_without_driver(),
        .slurmd_limit = slurmd_locked_memory()};
    for (const Device& device : fabric.devices) {
        // The hfi2 driver need not make such a file.
        if (!device.hfi || (!device.ports.empty() && device.ports[0].fabric.driver == "hfi2"))
            continue;
        const std::string file = fmt::format("/dev/hfi1_{}", device.unit);
        struct stat status {};
        if (::stat(file.c_str(), &status) != 0 || (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) {
            fabric.closed_files.push_back(file);
        }
    }
    if (fabric.cores == 0 &&
        (count_hfis(fabric, {}).hfis > 0 || site.slurm.settings.contains("srunportrange")))
        fabric.cores =
            static_cast<int>(discover_machine().value_or(Machine{}).topology.cores.size());
    rlimit limit{};
    if (::getrlimit(RLIMIT_MEMLOCK, &limit) == 0) fabric.own_limit = limit.rlim_cur;
    return fabric;
}

const char* name_of(Level level) {
    return std::array{"ok", "warning", "error"}[static_cast<size_t>(level)];
}

bool is_wanted(std::string_view check, const DoctorArguments& arguments) {
    const auto is_in = [&](const std::vector<std::string>& checks) {
        return std::find(checks.begin(), checks.end(), check) != checks.end();
    };
    return !is_in(arguments.skip) && (arguments.only.empty() || is_in(arguments.only));
}

Findings check_cluster(const Site& site, const DoctorArguments& arguments) {
    // A large site's file takes seconds to read, which a health check should not spend for nothing.
    const bool is_given = !arguments.inventory.empty();
    if ((!is_wanted("nodes", arguments) && !is_wanted("addresses", arguments)) ||
        (arguments.errors_only && !is_given))
        return {};
    const std::string file = find_inventory_file(arguments.inventory, site.slurm_conf_path);
    if (file.empty()) {
        Findings found = check_own_interfaces(describe_interfaces(read_interfaces()));
        found.insert(found.begin(),
                     {Level::ok, "nodes",
                      fmt::format("none were compared, as there is no {} beside slurm.conf",
                                  kInventoryFileName)});
        return found;
    }
    const auto nodes = read_inventories(file);
    if (!nodes) {
        return {{is_given ? Level::error : Level::warning,
                 is_wanted("nodes", arguments) ? "nodes" : "addresses",
                 nodes.error().message,
                 {"Write it again:",
                  fmt::format("  srun -Q -Z -w NODES --berth=off --hfi-quota=0 berth inventory >{}",
                              file)}}};
    }
    Findings found = compare_nodes(nodes->inventories);
    for (Finding& finding : check_addresses(*nodes)) found.push_back(std::move(finding));
    return found;
}

}  // namespace

Findings examine(const Result<Site>& read, const DoctorArguments& arguments) {
    const Site site = read.value_or(Site{});
    // The other checks would hang there too.
    if (auto hung = check_state_answers(site)) return {std::move(*hung)};
    const auto devices = read_devices();
    const LocalNode fabric = read_fabric(site, devices.value_or(std::vector<Device>{}));
    const auto failed = [](const char* check, const Error& error) {
        return Findings{
            {Level::error, check, error.message, {"Correct that file, or its permissions."}}};
    };
    const bool has_hfi = count_hfis(fabric, {}).hfis > 0;
    const auto helpers = find_helpers(site);
    Findings all;
    for (const Findings& some :
         {read ? check_plugstack(site) : failed("plugstack", read.error()), check_policy(site),
          check_plugin(site), check_provider(site),
          helpers ? check_hook(*helpers, has_hfi) : Findings{},
          has_hfi ? check_real_psm2(read_environment()) : Findings{},
          devices ? check_devices(fabric) : failed("devices", devices.error()),
          check_contexts(fabric, site), check_gres(fabric, site), check_preempt(fabric, site),
          check_oversubscribe(fabric, site), check_ports(fabric, site), check_controller(site),
          check_locked_memory(fabric, site), check_state(site, fabric.devices),
          check_cluster(site, arguments)}) {
        all.insert(all.end(), some.begin(), some.end());
    }
    return all;
}

Answer doctor_answer(Findings findings, const DoctorArguments& arguments) {
    const Level least = arguments.errors_only ? Level::error
                        : arguments.quiet     ? Level::warning
                                              : Level::ok;
    std::erase_if(findings, [&](const Finding& finding) {
        return finding.level < least || !is_wanted(finding.check, arguments);
    });
    Answer answer;
    Json checks = Json::array();
    for (const Finding& finding : findings) {
        answer.status = std::max(answer.status, static_cast<int>(finding.level));
        checks.push_back({{"level", name_of(finding.level)},
                          {"check", finding.check},
                          {"message", finding.message},
                          {"fix", finding.fix}});
        answer.text += fmt::format("{:8}{}: {}\n", name_of(finding.level), finding.check,
                                   printable(finding.message));
        for (const std::string& line : finding.fix)
            answer.text += fmt::format("{:10}{}\n", "", printable(line));
    }
    if (arguments.json) {
        answer.text = to_text(
            {{"version", kOutputVersion}, {"healthy", answer.status == 0}, {"checks", checks}});
    }
    return answer;
}

}  // namespace berth::cli
