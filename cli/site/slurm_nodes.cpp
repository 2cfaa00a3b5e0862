#include "cli/site/slurm_nodes.hpp"

#include "cli/site/lines.hpp"
#include "cli/stream.hpp"
#include "common/environment.hpp"
#include "common/slurm_counts.hpp"
#include "common/text.hpp"

namespace berth::cli {

// Slurm lets spaces surround the equals sign of slurm.conf, and quotes a value.
ConfValues settings_in(std::string_view line) {
    ConfValues settings;
    for (size_t equals = 0; (equals = line.find('=')) != std::string_view::npos;) {
        const std::string_view before = trim(line.substr(0, equals));
        const std::string_view key = before.substr(before.find_last_of(kBlanks) + 1);
        const bool spaced = equals > 0 && kBlanks.find(line[equals - 1]) != kBlanks.npos;
        line.remove_prefix(equals + 1);
        const std::string_view next = trim(line).substr(0, trim(line).find_first_of(kBlanks));
        if (spaced || next.find('=') == next.npos) line = trim(line);
        const bool quoted = line.starts_with('"');
        line.remove_prefix(quoted ? 1 : 0);
        const std::string_view value = line.substr(0, line.find_first_of(quoted ? "\"" : kBlanks));
        settings.emplace(lower_case(key), value);
        line.remove_prefix(std::min(value.size() + 1, line.size()));
    }
    return settings;
}

SlurmNode slurm_node_from(const ConfValues& settings) {
    const auto count = [&](const char* key, int otherwise) -> int {
        const int value = parse_number<uint16_t>(lookup(settings, key).value_or("")).value_or(0);
        return value > 0 ? value : otherwise;
    };
    SlurmNode node{.name = lookup(settings, "nodename").value_or(""),
                   .threads = count("threadspercore", 1),
                   .gres = parse_gres(lookup(settings, "gres").value_or("")),
                   .partitions = lookup(settings, "partitions").value_or("")};
    for (const char* key : {"nodehostname", "nodeaddr", "bcastaddr"}) {
        if (auto name = lookup(settings, key)) node.other_names.push_back(std::move(*name));
    }
    const int cpus = count("cputot", count("cpus", 0));
    const int sockets = count("sockets", count("boards", 1) * count("socketsperboard", 0));
    node.sockets = std::max(sockets, 1);
    const long long cores = 1LL * node.sockets * count("corespersocket", 0);
    node.cores = sockets > 0 && cores > 0 ? static_cast<int>(std::min<long long>(cores, UINT16_MAX))
                                          : cpus / node.threads;
    const int kept = count("corespeccount", 0);
    node.schedulable_cores =
        kept > 0 || cpus == 0 ? std::max(0, node.cores - kept)
                              : static_cast<int>(1LL * node.cores * count("cpuefctv", cpus) / cpus);
    return node;
}

Result<> ping_controller() {
    std::string said;
    const auto keep = [&](std::string_view line) {
        if (!line.starts_with('*')) said = line;
    };
    auto pinged = lines_of_program({"scontrol", "ping"}, keep, Errors::read);
    if (pinged || said.empty()) return pinged;
    return fail("Slurm's controller does not answer ({})", said);
}

Result<std::vector<SlurmNode>> ask_for_nodes() {
    std::vector<SlurmNode> nodes;
    const auto add = [&](std::string_view line) {
        if (line.starts_with("NodeName=")) nodes.push_back(slurm_node_from(settings_in(line)));
    };
    return lines_of_program({"scontrol", "--all", "--oneliner", "show", "nodes"}, add).map([&] {
        return std::move(nodes);
    });
}

Result<std::string> ask_for_default_partition() {
    std::string name;
    const auto look = [&](std::string_view line) {
        ConfValues settings = settings_in(line);
        if (settings["default"] == "YES") name = settings["partitionname"];
    };
    return lines_of_program({"scontrol", "--all", "--oneliner", "show", "partitions"}, look)
        .map([&] { return name; });
}

Result<std::set<uint32_t>> ask_for_jobs_on(const std::string& node) {
    std::set<uint32_t> jobs;
    const auto add = [&](std::string_view line) {
        if (const auto job = parse_number<uint32_t>(trim(line))) jobs.insert(*job);
    };
    // The user's SQUEUE_ variables could hide jobs.
    for (const auto& [name, value] : read_environment()) {
        if (name.starts_with("SQUEUE_")) ::unsetenv(name.c_str());
    }
    return lines_of_program({"squeue", "--all", "--noheader", "--states=running,suspended",
                             "--format=%A", "--nodelist=" + node},
                            add)
        .map([&] { return std::move(jobs); });
}

}  // namespace berth::cli
