#include "cli/site/this_node.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/inventory/topology.hpp"
#include "reservation/inventory/verbs_limits.hpp"
#include "reservation/ledger/processes.hpp"

namespace berth::cli {
namespace {

// Whether the process, or one that started it, is among those of a grant or a claim.
bool is_in_ledger(const std::vector<Ancestor>& ancestry, const Holdings& holdings) {
    HfiUser user;
    for (const Ancestor& ancestor : ancestry) user.lineage.insert({ancestor.pid, ancestor.group});
    return std::any_of(holdings.steps.begin(), holdings.steps.end(), [&](const StepEntry& entry) {
        return !entry.waiting && !entry.lapsed && user.descends_from(entry.tasks);
    });
}

std::optional<uint32_t> number_after(std::string_view mark, const std::string& file) {
    const std::string text = read_file(file, 65536).value_or("");
    const size_t at = text.find(mark);
    if (at == std::string::npos) return std::nullopt;
    const std::string rest = text.substr(at + mark.size());
    return parse_number<uint32_t>(rest.substr(0, rest.find_first_not_of("0123456789")));
}

// From its cgroup, or else from the title of the slurmstepd above it.
std::optional<uint32_t> job_of(const std::vector<Ancestor>& ancestry) {
    if (ancestry.empty()) return std::nullopt;
    if (const auto job = number_after("/job_", fmt::format("/proc/{}/cgroup", ancestry[0].pid)))
        return job;
    for (auto above = ancestry.rbegin(); above != ancestry.rend(); ++above) {
        if (above->command == "slurmstepd")
            return number_after("[", fmt::format("/proc/{}/cmdline", above->pid));
    }
    return std::nullopt;
}

}  // namespace

std::vector<int> numbered_entries(const std::string& folder) {
    std::vector<int> numbers;
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder, error), end; at != end;
         at.increment(error)) {
        if (const auto n = parse_number<int>(at->path().filename().native())) numbers.push_back(*n);
    }
    return numbers;
}

std::optional<NodeFacts> stored_facts(const Policy& policy, const std::vector<Device>& devices) {
    auto facts = read_regular_file(node_facts_path(policy.state_dir), kMaxFactsBytes)
                     .and_then(parse_node_facts);
    if (!facts || facts->stamp != node_stamp(devices)) return std::nullopt;
    return std::move(*facts);
}

std::optional<int> schedulable_cores(const Site& site, const std::optional<NodeFacts>& stored) {
    if (stored && stored->schedulable_cores > 0) return stored->schedulable_cores;
    const auto& node = site.slurm.node;
    if (node && node->schedulable_cores > 0) return node->schedulable_cores;
    return std::nullopt;
}

Result<Inventory> read_inventory(const Site& site) {
    auto devices = read_devices();
    if (!devices) return pass_on(devices);
    auto facts = stored_facts(site.policy.in(""), *devices);
    if (!facts) {
        auto machine = discover_machine();
        if (!machine) return pass_on(machine);
        facts = {.topology = std::move(machine->topology), .qps = query_qp_limits()};
    }
    facts->schedulable_cores = schedulable_cores(site, facts).value_or(0);
    return make_inventory(site.node, std::move(*devices), *facts);
}

std::vector<Opener> outside_openers(const Holdings& holdings) {
    std::vector<Opener> openers;
    for (const pid_t pid : numbered_entries("/proc")) {
        const std::string folder = fmt::format("/proc/{}", pid);
        const std::vector<int> fds = numbered_entries(folder + "/fd");
        const auto on_hfi = [&](int fd) { return hfi_unit_open_at(pid, fd).has_value(); };
        struct stat status {};
        if (std::none_of(fds.begin(), fds.end(), on_hfi) || ::stat(folder.c_str(), &status) != 0) {
            continue;
        }
        const std::vector<Ancestor> ancestry = ancestry_of(pid);
        if (is_in_ledger(ancestry, holdings)) continue;
        openers.push_back({pid, status.st_uid,
                           std::string(trim(read_file(folder + "/comm", 64).value_or(""))),
                           job_of(ancestry)});
    }
    return openers;
}

}  // namespace berth::cli
