// What is slow to find out about a node, or about a job, and is therefore kept in the state folder.
#pragma once

#include <cstdint>
#include <string>

#include "reservation/inventory/inventory.hpp"
#include "reservation/ledger/holdings.hpp"

namespace berth {

struct NodeFacts {
    Topology topology;
    Amounts qps;                // Each verbs device's own limit.
    int schedulable_cores = 0;  // 0: the controller did not answer.
    std::string stamp;          // node_stamp() at the time.
    int64_t time = 0;
};

// What the controller says of a job on this node.
struct JobFacts {
    uint32_t job = 0;
    bool ended = false;
    std::string partition;
    bool several_nodes = false;
    Amounts gres;  // By name.
};

// Changes with a reboot, with the online CPUs and with the devices.
std::string node_stamp(const std::vector<Device>& devices);

std::string node_facts_path(const std::string& state_dir);
std::string topology_xml_path(const std::string& state_dir);
std::string job_facts_path(const std::string& state_dir, uint32_t job);

inline constexpr size_t kMaxFactsBytes = 4 << 20;
std::string to_json(const NodeFacts& facts);
std::string to_json(const JobFacts& facts);
Result<NodeFacts> parse_node_facts(std::string_view text);
Result<JobFacts> parse_job_facts(std::string_view text);

Inventory make_inventory(std::string node, std::vector<Device> devices, const NodeFacts& facts);

}  // namespace berth
