#include "reservation/inventory/inventory.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/file.hpp"
#include "common/text.hpp"
#include "reservation/inventory/interfaces.hpp"

namespace berth {
namespace {

// sysfs returns at most a page. A missing attribute reads as empty.
std::string attribute(const std::filesystem::path& file) {
    return std::string(trim(read_file(file, 65536).value_or("")));
}

std::vector<std::string> names_in(const std::filesystem::path& folder) {
    auto names = list_folder(folder).value_or(std::vector<std::string>{});
    std::sort(names.begin(), names.end(), comes_before);
    return names;
}

std::string driver_of(const std::filesystem::path& device) {
    std::error_code error;
    const std::string driver =
        std::filesystem::read_symlink(device / "device/driver", error).stem();
    if (driver.ends_with("_core")) return driver.substr(0, driver.rfind('_'));
    // A device in software has no driver's link, and is named after its driver.
    const std::string name = device.filename();
    return driver.empty() ? name.substr(0, name.find_first_of("_0123456789")) : driver;
}

// A CN5000 keeps contexts for each port, and `nctxts` counts those of its dead ports too.
void count_contexts(Device& device, const std::filesystem::path& folder) {
    if (device.ports.size() < 2) return;
    int contexts = 0;
    int free = 0;
    for (Port& port : device.ports) {
        const auto place = folder / "ports" / std::to_string(port.number);
        const auto own = parse_number<int>(attribute(place / "num_ctxts"));
        if (!own) return;
        port.contexts = *own;
        port.free = parse_number<int>(attribute(place / "num_freectxts")).value_or(*own);
        contexts += port.active ? port.contexts : 0;
        free += port.active ? port.free : 0;
    }
    if (device.active) std::tie(device.contexts, device.free) = std::tie(contexts, free);
}

Device read_state(const std::filesystem::path& folder) {
    Device device{.name = folder.filename(), .unit = -1};
    for (const std::string& name : names_in(folder / "ports")) {
        const auto number = parse_number<int>(name);
        if (!number) continue;
        const bool active =
            attribute(folder / "ports" / name / "state").starts_with("4:");  // IBV_PORT_ACTIVE
        device.ports.push_back({*number, active});
    }
    device.active = std::any_of(device.ports.begin(), device.ports.end(),
                                [](const Port& port) { return port.active; });
    const auto contexts = parse_number<int>(attribute(folder / "nctxts"));
    const std::string driver = contexts ? driver_of(folder) : "";
    device.hfi = contexts && (driver == "hfi1" || driver == "hfi2");
    if (device.hfi) {
        device.contexts = *contexts;
        device.free = parse_number<int>(attribute(folder / "nfreectxts")).value_or(*contexts);
        count_contexts(device, folder);
        if (device.name.starts_with("hfi1_") || device.name.starts_with("hfi2_")) {
            device.unit = parse_number<int>(device.name.substr(5)).value_or(-1);
        }
    }
    return device;
}

// IPoIB's. Those of partitions come later, as their names are longer.
std::string netdev_of(const std::filesystem::path& device, int port) {
    for (const std::string& name : names_in(device / "device/net")) {
        const auto index = parse_number<int>(attribute(device / "device/net" / name / "dev_port"));
        if (index.value_or(0) + 1 == port) return name;
    }
    return "";
}

// A RoCE port's address may be on a VLAN, whose GIDs follow the port's own.
void find_ip_network(Port& port, const std::filesystem::path& folder,
                     const std::vector<Interface>& interfaces) {
    constexpr int kGidsSearched = 16;
    for (int gid = 0; gid < kGidsSearched; ++gid) {
        const std::string name = attribute(folder / "gid_attrs/ndevs" / std::to_string(gid));
        if (port.netdev.empty()) port.netdev = name;
        for (const Interface& interface : interfaces) {
            if (interface.name != name) continue;
            port.netdev = name;
            port.fabric.subnet = interface.network;
            return;
        }
    }
}

void describe_ports(Device& device, const std::filesystem::path& folder,
                    std::optional<std::vector<Interface>>& interfaces) {
    const std::string driver = driver_of(folder);
    for (Port& port : device.ports) {
        const auto place = folder / "ports" / std::to_string(port.number);
        const std::string rate = attribute(place / "rate");
        port.gbps = parse_number<int>(rate.substr(0, rate.find_first_of(" ."))).value_or(0);
        // An HFI calls itself InfiniBand.
        port.fabric = {driver, device.hfi ? kOmniPath : attribute(place / "link_layer")};
        if (port.fabric.link_layer != kEthernet) {
            if (port.active) port.fabric.subnet = gid_prefix(attribute(place / "gids/0"));
        } else if (port.active) {
            if (!interfaces) interfaces = read_interfaces();
            find_ip_network(port, place, *interfaces);
        }
        if (port.netdev.empty()) port.netdev = netdev_of(folder, port.number);
    }
}

// sysfs does not give a renamed HFI's unit. Its name follows the PCI order, as the units do.
void number_renamed_hfis(std::vector<Device>& devices) {
    std::set<int> taken;
    for (const Device& device : devices) taken.insert(device.unit);
    int next = 0;
    for (Device& device : devices) {
        if (!device.hfi || device.unit >= 0) continue;
        while (taken.contains(next)) ++next;
        device.unit = next++;
    }
}

}  // namespace

Result<std::vector<Device>> read_device_states(const std::string& sysfs) {
    const std::string folder = sysfs + "/class/infiniband";
    std::vector<Device> devices;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
        devices.push_back(read_state(entry.path()));
    }
    if (error && error != std::errc::no_such_file_or_directory) {
        return fail("cannot list {}: {}", folder, error.message());
    }
    std::sort(devices.begin(), devices.end(),
              [](const Device& a, const Device& b) { return comes_before(a.name, b.name); });
    number_renamed_hfis(devices);
    return devices;
}

Result<std::vector<Device>> read_devices(const std::string& sysfs) {
    auto devices = read_device_states(sysfs);
    if (!devices) return devices;
    std::optional<std::vector<Interface>> interfaces;
    for (Device& device : *devices) {
        const std::filesystem::path folder = sysfs + "/class/infiniband/" + device.name;
        device.cpus =
            parse_ranges(attribute(folder / "device/local_cpulist")).value_or(std::vector<int>{});
        describe_ports(device, folder, interfaces);
    }
    mark_outclassed(*devices);
    return devices;
}

std::string gid_prefix(std::string_view gid) {
    constexpr size_t kLength = std::string_view("fe80:0000:0000:0000").size();
    const std::string_view prefix = gid.substr(0, kLength);
    const bool is_set = gid.size() > kLength && prefix.find_first_not_of("0:") != prefix.npos;
    return is_set ? lower_case(prefix) : "";
}

std::vector<const Port*> best_of(std::vector<const Port*> ports) {
    std::erase_if(ports, [](const Port* port) { return !port->active; });
    const auto is_ethernet = [](const Port* port) { return port->fabric.link_layer == kEthernet; };
    long long ethernet = 0;
    long long others = 0;
    for (const Port* port : ports) (is_ethernet(port) ? ethernet : others) += port->gbps;
    if (!std::all_of(ports.begin(), ports.end(), is_ethernet)) {
        const bool keeps_ethernet = ethernet_wins(ethernet, others);
        std::erase_if(ports, [&](const Port* port) { return is_ethernet(port) != keeps_ethernet; });
    }
    int fastest = 0;
    for (const Port* port : ports) fastest = std::max(fastest, port->gbps);
    std::erase_if(ports,
                  [&](const Port* port) { return port->gbps > 0 && 2LL * port->gbps < fastest; });
    return ports;
}

void mark_outclassed(std::vector<Device>& devices) {
    std::vector<const Port*> ports;
    for (const Device& device : devices) {
        for (const Port& port : device.ports) ports.push_back(&port);
    }
    const std::vector<const Port*> best = best_of(ports);
    const auto is_best = [&](const Port& port) {
        return std::find(best.begin(), best.end(), &port) != best.end();
    };
    for (Device& device : devices) {
        device.outclassed = device.active && !device.ports.empty() &&
                            std::none_of(device.ports.begin(), device.ports.end(), is_best);
    }
}

}  // namespace berth
