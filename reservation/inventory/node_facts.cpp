#include "reservation/inventory/node_facts.hpp"

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/ledger/json.hpp"

namespace berth {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeFacts, topology, qps, schedulable_cores, stamp, time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobFacts, job, ended, partition, several_nodes, gres)

namespace {

constexpr int kFactsVersion = 1;

std::string facts_text(Json facts) {
    facts["version"] = kFactsVersion;
    return to_text(facts);
}

}  // namespace

std::string node_stamp(const std::vector<Device>& devices) {
    std::string stamp;
    for (const char* file : {"/proc/sys/kernel/random/boot_id", "/sys/devices/system/cpu/online"}) {
        stamp += fmt::format("{} ", trim(read_file(file, 65536).value_or("")));
    }
    for (const Device& device : devices) stamp += device.name + " ";
    return stamp;
}

std::string node_facts_path(const std::string& state_dir) {
    return state_dir + "/node.json";
}

std::string topology_xml_path(const std::string& state_dir) {
    return state_dir + "/topology.xml";
}

std::string job_facts_path(const std::string& state_dir, uint32_t job) {
    return fmt::format("{}/job-{}.json", state_dir, job);
}

std::string to_json(const NodeFacts& facts) {
    return facts_text(facts);
}

std::string to_json(const JobFacts& facts) {
    return facts_text(facts);
}

Result<NodeFacts> parse_node_facts(std::string_view text) {
    return from_text(text, kFactsVersion, [](const Json& json) {
        auto facts = json.get<NodeFacts>();
        // An earlier release kept no PCIe tree, so a node with GPUs is looked at again.
        if (facts.topology.gpu_bridges.size() != facts.topology.gpus.size()) facts.stamp.clear();
        return facts;
    });
}

Result<JobFacts> parse_job_facts(std::string_view text) {
    return from_text(text, kFactsVersion, [](const Json& json) { return json.get<JobFacts>(); });
}

Inventory make_inventory(std::string node, std::vector<Device> devices, const NodeFacts& facts) {
    for (Device& device : devices) device.qps = amount_on(facts.qps, device.name);
    const int cores = facts.schedulable_cores > 0 ? facts.schedulable_cores
                                                  : static_cast<int>(facts.topology.cores.size());
    return {std::move(node), facts.topology, cores, std::move(devices)};
}

}  // namespace berth
