// berth-probe: the questions that can be slow or can hang, asked on behalf of berth-keeper or the
// plugin, so that they can give up on them. The answer is JSON on descriptor 3, or else an error as
// text.
//
//     berth-probe node NODE STATE_DIR    the topology and the devices' limits
//     berth-probe cores NODE             the cores that Slurm schedules
//     berth-probe job NODE JOB...        what the controller says of each, a line each
//     berth-probe kill JOB STEP          has the controller kill a step
//     berth-probe prolog JOB STEP NODES  "yes" if a Prolog may be keeping the step from one of them
//     berth-probe contexts GRES N        N, or the most contexts of any node if that is less
#include <filesystem>
#include <span>

#include "cli/plan/inventory_file.hpp"
#include "cli/site/slurm_conf.hpp"
#include "common/file.hpp"
#include "common/subprocess.hpp"
#include "common/text.hpp"
#include "reservation/inventory/node_facts.hpp"
#include "reservation/inventory/topology.hpp"
#include "reservation/inventory/verbs_limits.hpp"
#include "spank/slurm/controller.hpp"

namespace berth {
namespace {

Result<std::string> describe_node(const std::string& state_dir) {
    const auto machine = discover_machine();
    if (!machine) return pass_on(machine);
    // Only the PMI server reads it, and can do without.
    (void)replace_file(topology_xml_path(state_dir), machine->xml, 0644);
    const bool any_device = !read_devices().value_or(std::vector<Device>{}).empty();
    return to_json(NodeFacts{machine->topology, any_device ? query_qp_limits() : Amounts{}});
}

Result<std::string> describe_jobs(const std::string& node, std::span<const std::string> jobs) {
    std::string lines;
    for (const std::string& job : jobs) {
        const auto facts = slurm::ask_about_job(parse_number<uint32_t>(job).value_or(0), node);
        if (!facts) return pass_on(facts);
        lines += to_json(*facts);
    }
    return lines;
}

// From the site's file of inventories, or else from each node's GRES. A node that neither describes
// may have any number. The controller is asked only if the file does not settle it.
Result<int> most_contexts_up_to(int wanted, const std::string& gres) {
    const std::filesystem::path conf = cli::find_slurm_conf(read_environment()).value_or("/");
    const auto recorded = cli::read_inventories(conf.parent_path() / cli::kInventoryFileName);
    Amounts contexts;
    for (const auto& [node, inventory] : recorded.value_or(cli::RecordedNodes{}).inventories) {
        int& count = contexts[node];
        for (const Device& device : inventory->devices) count += device.contexts;
        if (count >= wanted) return wanted;
    }
    return slurm::ask_gres_of_nodes(gres).map([&](const Amounts& counts) {
        int most = 0;
        for (const auto& [node, count] : counts) {
            if (count == 0 && !contexts.contains(node)) return wanted;
            most = std::max({most, count, amount_on(contexts, node)});
        }
        return std::min(most, wanted);
    });
}

// A step that has ended on a node looks like one that has not begun, so the site must have a
// Prolog. With job 0, that is all that is asked.
bool may_be_in_prolog(uint32_t job, uint32_t step, const std::string& nodes) {
    const auto path = cli::find_slurm_conf(read_environment());
    const auto conf = cli::read_slurm_conf(path.value_or(""), "");
    return (!conf || conf->settings.contains("prolog")) &&
           (job == 0 || !slurm::has_step(job, step, nodes));
}

Result<std::string> answer(const std::vector<std::string>& words) {
    if (words.size() == 3 && words[0] == "node") return describe_node(words[2]);
    slurm::start_client();
    if (words.size() == 3 && words[0] == "kill") {
        return slurm::kill_step(parse_number<uint32_t>(words[1]).value_or(0),
                                parse_number<uint32_t>(words[2]).value_or(0))
            .map([] { return std::string("{}"); });
    }
    if (words.size() == 4 && words[0] == "prolog") {
        return may_be_in_prolog(parse_number<uint32_t>(words[1]).value_or(0),
                                parse_number<uint32_t>(words[2]).value_or(0), words[3])
                   ? "yes"
                   : "no";
    }
    if (words.size() == 3 && words[0] == "contexts") {
        return most_contexts_up_to(parse_number<int>(words[2]).value_or(0), words[1])
            .map([](int most) { return std::to_string(most); });
    }
    if (words[0] == "job") return describe_jobs(words[1], std::span(words).subspan(2));
    return slurm::ask_schedulable_cores(words[1]).map(
        [](int cores) { return to_json(NodeFacts{.schedulable_cores = cores}); });
}

}  // namespace
}  // namespace berth

int main(int argc, char** argv) {
    if (argc < 3) {
        // The exit code says it too.
        (void)berth::write_all(STDERR_FILENO, "berth-probe is started by Berth's Slurm plugin\n");
        return 2;
    }
    const auto text = berth::answer({argv + 1, argv + argc});
    const auto written = berth::write_all(berth::kHelperFd, text ? *text : text.error().message);
    return text && written ? 0 : 1;
}
