#include "cli/plan/inventory_file.hpp"

#include "cli/site/lines.hpp"
#include "cli/stream.hpp"
#include "common/text.hpp"
#include "reservation/ledger/json.hpp"
#include "reservation/planner/values.hpp"

namespace berth {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Device, name, hfi, unit, active, contexts, qps, cpus, outclassed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory, node, topology, schedulable_cores, devices)
}  // namespace berth

namespace berth::cli {
namespace {

// The planner trusts an inventory, and this one came from a file.
bool is_plausible(const Inventory& node) {
    const auto within = [](long long value, long long most) { return value >= 0 && value <= most; };
    const auto are_cpus = [&](const std::vector<int>& cpus) {
        return std::all_of(cpus.begin(), cpus.end(),
                           [&](int cpu) { return within(cpu, kMaxRangeNumbers); });
    };
    const auto is_core = [&](const Core& core) {
        return !core.cpus.empty() && are_cpus(core.cpus);
    };
    const auto is_device = [&](const Device& device) {
        return within(device.contexts, kMaxContexts) && within(device.qps, kMaxQps) &&
               are_cpus(device.cpus);
    };
    const auto& cores = node.topology.cores;
    const auto& gpus = node.topology.gpus;
    return !cores.empty() && within(node.schedulable_cores - 1LL, UINT16_MAX) &&
           std::all_of(cores.begin(), cores.end(), is_core) &&
           std::all_of(gpus.begin(), gpus.end(), are_cpus) &&
           std::all_of(node.devices.begin(), node.devices.end(), is_device);
}

}  // namespace

std::string inventory_line(const Inventory& inventory, const std::vector<std::string>& addresses) {
    Json json = inventory;
    json["addresses"] = addresses;
    json["version"] = kInventoryVersion;
    return to_text(json);
}

Result<RecordedNodes> read_inventories(const std::string& path) {
    RecordedNodes nodes;
    Inventories kinds;
    Result<> parsed;
    int number = 0;
    const auto add = [&](std::string_view raw) {
        ++number;
        Lines line(raw);
        const std::string_view text = line.next() ? trim(line.content()) : "";
        if (!parsed || text.empty()) return;
        std::vector<std::string> addresses;  // The first release recorded none.
        auto node = from_text(text.substr(std::min(text.find('{'), text.size())), kInventoryVersion,
                              [&](const Json& json) {
                                  addresses = json.value("addresses", addresses);
                                  return json.get<Inventory>();
                              });
        if (!node || !is_plausible(*node)) {
            parsed = fail("{}:{}: this is not a line of `berth inventory`: {}", path, number,
                          node ? "a count is out of range" : printable(node.error().message));
            return;
        }
        const std::string name = std::exchange(node->node, {});
        auto& kind = kinds[inventory_line(*node)];
        if (!kind) kind = std::make_shared<Inventory>(std::move(*node));
        nodes.inventories[name] = kind;
        nodes.addresses[name] = std::move(addresses);
    };
    return lines_of_file(path, add).and_then([&] { return parsed; }).map([&] { return nodes; });
}

}  // namespace berth::cli
