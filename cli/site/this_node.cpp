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

// Linux gives a program at most a quarter of its stack for arguments and environment.
constexpr size_t kMaxEnvironmentBytes = 8 << 20;

// Whether the process, or one that started it, is among those of a claim.
bool has_claim(pid_t pid, const Holdings& holdings) {
    HfiUser user;
    for (const Ancestor& ancestor : ancestry_of(pid)) user.lineage.insert(ancestor.pid);
    return std::any_of(holdings.steps.begin(), holdings.steps.end(), [&](const StepEntry& entry) {
        return entry.is_claim() && !entry.waiting && user.descends_from(entry.tasks);
    });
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
    auto facts =
        read_file(node_facts_path(policy.state_dir), kMaxFactsBytes).and_then(parse_node_facts);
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
        Opener opener{pid, status.st_uid,
                      std::string(trim(read_file(folder + "/comm", 64).value_or("")))};
        const std::string text = read_file(folder + "/environ", kMaxEnvironmentBytes).value_or("");
        bool granted = false;
        for (const std::string_view entry : split(text, std::string_view("\0", 1))) {
            constexpr std::string_view kJob = "SLURM_JOB_ID=";
            granted = granted || entry.starts_with("BERTH_GRANT=");
            if (entry.starts_with(kJob))
                opener.job = parse_number<uint32_t>(entry.substr(kJob.size()));
        }
        if (!granted && !has_claim(pid, holdings)) openers.push_back(std::move(opener));
    }
    return openers;
}

}  // namespace berth::cli
