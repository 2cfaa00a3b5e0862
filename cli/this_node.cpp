#include "cli/this_node.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <filesystem>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/processes.hpp"
#include "reservation/topology.hpp"
#include "reservation/verbs_limits.hpp"

namespace berth::cli {
namespace {

// Linux gives a program at most a quarter of its stack for arguments and environment.
constexpr size_t kMaxEnvironmentBytes = 8 << 20;

// The entries of `folder` that are numbers. A process may end while they are listed.
std::vector<int> numbered_entries(const std::string& folder) {
    std::vector<int> numbers;
    std::error_code error;
    for (std::filesystem::directory_iterator at(folder, error), end; at != end;
         at.increment(error)) {
        if (const auto n = parse_number<int>(at->path().filename().native())) numbers.push_back(*n);
    }
    return numbers;
}

}  // namespace

std::string short_host_name() {
    utsname host{};
    ::uname(&host);
    const std::string name = host.nodename;
    return name.substr(0, name.find('.'));
}

std::string node_name(const Environment& environment) {
    return lookup(environment, "SLURMD_NODENAME").value_or(short_host_name());
}

std::optional<NodeFacts> stored_facts(const Policy& policy, const std::vector<Device>& devices) {
    auto facts =
        read_file(node_facts_path(policy.state_dir), kMaxFactsBytes).and_then(parse_node_facts);
    if (!facts || facts->stamp != node_stamp(devices)) return std::nullopt;
    return std::move(*facts);
}

Result<NodeFacts> node_facts(const Policy& policy, const std::vector<Device>& devices) {
    if (auto stored = stored_facts(policy, devices)) return std::move(*stored);
    return discover_machine().map([](Machine machine) {
        return NodeFacts{.topology = std::move(machine.topology), .qps = query_qp_limits()};
    });
}

std::vector<Opener> openers_without_grant() {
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
        if (!granted) openers.push_back(std::move(opener));
    }
    return openers;
}

}  // namespace berth::cli
