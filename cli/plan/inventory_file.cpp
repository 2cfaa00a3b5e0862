#include "cli/plan/inventory_file.hpp"

#include "cli/site/lines.hpp"
#include "cli/stream.hpp"
#include "common/text.hpp"
#include "reservation/ledger/json.hpp"
#include "reservation/planner/values.hpp"

namespace berth {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fabric, driver, link_layer, subnet)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, number, active, fabric, gbps, netdev, contexts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interface, name, address, host_only)

// The first release recorded no ports.
inline void to_json(Json& json, const Device& device) {
    json = {{"name", device.name},         {"hfi", device.hfi},
            {"unit", device.unit},         {"active", device.active},
            {"contexts", device.contexts}, {"qps", device.qps},
            {"cpus", device.cpus},         {"outclassed", device.outclassed},
            {"ports", device.ports}};
}

inline void from_json(const Json& json, Device& device) {
    json.at("name").get_to(device.name);
    json.at("hfi").get_to(device.hfi);
    json.at("unit").get_to(device.unit);
    json.at("active").get_to(device.active);
    json.at("contexts").get_to(device.contexts);
    json.at("qps").get_to(device.qps);
    json.at("cpus").get_to(device.cpus);
    json.at("outclassed").get_to(device.outclassed);
    read_if_present(json, "ports", device.ports);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inventory, node, topology, schedulable_cores, devices)

}  // namespace berth

namespace berth::cli {
namespace {

constexpr int kMaxNesting = 16;  // An inventory nests 6 deep.
constexpr int kMaxGbps = 1 << 20;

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
    const auto is_port = [&](const Port& port) {
        return within(port.contexts, kMaxContexts) && within(port.gbps, kMaxGbps);
    };
    const auto is_device = [&](const Device& device) {
        return within(device.contexts, kMaxContexts) && within(device.qps, kMaxQps) &&
               are_cpus(device.cpus) &&
               std::all_of(device.ports.begin(), device.ports.end(), is_port);
    };
    const auto& cores = node.topology.cores;
    const auto& gpus = node.topology.gpus;
    return !cores.empty() && within(node.schedulable_cores - 1LL, UINT16_MAX) &&
           std::all_of(cores.begin(), cores.end(), is_core) &&
           std::all_of(gpus.begin(), gpus.end(), are_cpus) &&
           std::all_of(node.devices.begin(), node.devices.end(), is_device);
}

// Finds each node's JSON object, however many lines it takes, and reads it.
class InventoryReader {
  public:
    Result<> add_line(std::string_view line) {
        ++lines_;
        if (depth_ == 0) first_line_ = lines_;
        if (line.find('\0') != line.npos)
            return fail("it is not plain text; if it is UTF-16, save it as UTF-8");
        if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
        line = trim(line);
        bool quoted = false;
        bool escaped = false;
        bool stray = false;  // There is text outside any object, and so far it labels none.
        for (const char c : line) {
            if (c == '#' && !quoted) break;
            if (depth_ == 0 && c != '{') {
                stray |= std::string_view("[], \t").find(c) == std::string_view::npos;
                continue;
            }
            stray = false;
            object_ += c;
            if (std::exchange(escaped, false)) continue;
            escaped = quoted && c == '\\';
            quoted ^= c == '"';
            if (!quoted) depth_ += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
            if (depth_ > kMaxNesting)
                return fail("it nests deeper than the limit of {}", kMaxNesting);
            if (depth_ > 0) continue;
            if (auto added = add_node(std::exchange(object_, {})); !added) return added;
        }
        if (stray) return fail("it says '{}'", line.substr(0, 80));
        if (quoted) return fail("it is cut short");
        if (object_.size() > kMaxLineBytes)
            return fail("it is longer than the limit of {} bytes", kMaxLineBytes);
        return {};
    }

    Result<> finish() const { return depth_ == 0 ? Result<>() : fail("it is cut short"); }
    long first_line() const { return first_line_; }

    RecordedNodes nodes;

  private:
    Result<> add_node(const std::string& text) {
        std::vector<std::string> addresses;
        std::vector<Interface> interfaces;
        auto node = from_text(text, kInventoryVersion, [&](const Json& json) {
            read_if_present(json, "addresses", addresses);
            read_if_present(json, "interfaces", interfaces);
            return json.get<Inventory>();
        });
        if (!node) return pass_on(node);
        if (!is_plausible(*node)) return fail("a count is out of range");
        const std::string name = std::exchange(node->node, {});
        auto& kind = kinds_[inventory_line(*node)];
        if (!kind) kind = std::make_shared<Inventory>(std::move(*node));
        nodes.inventories[name] = kind;
        nodes.addresses[name] = std::move(addresses);
        nodes.interfaces[name] = std::move(interfaces);
        return {};
    }

    Inventories kinds_;  // By their text.
    std::string object_;
    int depth_ = 0;
    long lines_ = 0;
    long first_line_ = 0;  // Of the object.
};

}  // namespace

std::string inventory_line(const Inventory& inventory, const std::vector<std::string>& addresses,
                           const std::vector<Interface>& interfaces) {
    Json json = inventory;
    json["addresses"] = addresses;
    json["interfaces"] = interfaces;
    json["version"] = kInventoryVersion;
    return to_text(json);
}

std::string find_inventory_file(const std::string& given,
                                const std::optional<std::string>& slurm_conf) {
    if (!given.empty() || !slurm_conf) return given;
    const std::string file =
        std::filesystem::path(*slurm_conf).replace_filename(kInventoryFileName);
    return ::access(file.c_str(), F_OK) == 0 ? file : "";
}

Result<RecordedNodes> read_inventories(const std::string& path) {
    InventoryReader reader;
    Result<> parsed;
    const auto read = lines_of_file(path, [&](std::string_view line) {
        if (parsed) parsed = reader.add_line(line);
    });
    if (parsed && !read) return pass_on(read);
    if (parsed) parsed = reader.finish();
    if (!parsed) {
        return fail("{}:{}: this is not a line of `berth inventory`: {}", path, reader.first_line(),
                    printable(parsed.error().message));
    }
    if (reader.nodes.inventories.empty())
        return fail("{} has no nodes; it should hold what `berth inventory` prints on each", path);
    return std::move(reader.nodes);
}

}  // namespace berth::cli
