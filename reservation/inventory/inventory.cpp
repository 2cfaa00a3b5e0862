#include "reservation/inventory/inventory.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/file.hpp"
#include "common/text.hpp"

namespace berth {
namespace {

// sysfs returns at most a page. A missing attribute reads as empty.
std::string attribute(const std::filesystem::path& file) {
    return std::string(trim(read_file(file, 65536).value_or("")));
}

std::optional<std::filesystem::path> active_port(const std::filesystem::path& device) {
    std::error_code error;
    for (const auto& port : std::filesystem::directory_iterator(device / "ports", error)) {
        if (attribute(port.path() / "state").starts_with("4:")) return port;  // IBV_PORT_ACTIVE
    }
    return std::nullopt;
}

// Ranks on InfiniBand cannot reach ranks on Ethernet, and a management port should carry no job.
void mark_outclassed(const std::filesystem::path& folder, std::vector<Device>& devices) {
    if (devices.size() < 2) return;
    using Link = std::pair<bool, int>;  // Whether it is not Ethernet, and its Gbit/s.
    std::vector<Link> links;
    for (const Device& device : devices) {
        Link& link = links.emplace_back();
        if (const auto port = active_port(folder / device.name)) {
            const std::string rate = attribute(*port / "rate");
            link = {attribute(*port / "link_layer") != "Ethernet",
                    parse_number<int>(rate.substr(0, rate.find_first_of(" ."))).value_or(0)};
        }
    }
    const Link best = *std::max_element(links.begin(), links.end());
    for (size_t i = 0; i < devices.size(); ++i) {
        devices[i].outclassed = devices[i].active &&
                                (links[i].first != best.first || 2 * links[i].second < best.second);
    }
}

Device read_device(const std::filesystem::path& folder) {
    Device device{.name = folder.filename(), .unit = -1};
    std::error_code error;
    const auto contexts = parse_number<int>(attribute(folder / "nctxts"));
    device.hfi =
        contexts && std::filesystem::read_symlink(folder / "device/driver", error).stem() == "hfi1";
    device.active = active_port(folder).has_value();
    device.cpus =
        parse_ranges(attribute(folder / "device/local_cpulist")).value_or(std::vector<int>{});
    if (device.hfi) {
        device.contexts = *contexts;
        device.free = parse_number<int>(attribute(folder / "nfreectxts")).value_or(*contexts);
        if (device.name.starts_with("hfi1_")) {
            device.unit = parse_number<int>(device.name.substr(5)).value_or(-1);
        }
    }
    return device;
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

Result<std::vector<Device>> read_devices(const std::string& sysfs) {
    const std::string folder = sysfs + "/class/infiniband";
    std::vector<Device> devices;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
        devices.push_back(read_device(entry.path()));
    }
    if (error && error != std::errc::no_such_file_or_directory) {
        return fail("cannot list {}: {}", folder, error.message());
    }
    std::sort(devices.begin(), devices.end(), [](const Device& a, const Device& b) {
        return std::pair(a.name.size(), a.name) < std::pair(b.name.size(), b.name);
    });
    number_renamed_hfis(devices);
    mark_outclassed(folder, devices);
    return devices;
}

}  // namespace berth
