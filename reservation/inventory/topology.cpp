#include "reservation/inventory/topology.hpp"

#include <fcntl.h>
#include <hwloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <memory>

#include "common/file.hpp"
#include "common/subprocess.hpp"
#include "common/text.hpp"
#include "reservation/inventory/topology_xml.hpp"

namespace berth {
namespace {

using Hwloc = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

std::vector<int> numbers_in(hwloc_const_bitmap_t set) {
    std::vector<int> numbers;
    for (int n = hwloc_bitmap_first(set); n >= 0; n = hwloc_bitmap_next(set, n)) {
        numbers.push_back(n);
    }
    return numbers;
}

std::vector<int> cpus_next_to(const Hwloc& machine, hwloc_obj_t device) {
    return numbers_in(hwloc_get_non_io_ancestor_obj(machine.get(), device)->cpuset);
}

std::vector<Core> cores_of(const Hwloc& machine) {
    std::vector<Core> cores;
    const int depth = hwloc_get_type_or_below_depth(machine.get(), HWLOC_OBJ_CORE);
    for (hwloc_obj_t core = hwloc_get_obj_by_depth(machine.get(), depth, 0); core != nullptr;
         core = core->next_cousin) {
        const auto* package =
            hwloc_get_ancestor_obj_by_type(machine.get(), HWLOC_OBJ_PACKAGE, core);
        cores.push_back({numbers_in(core->cpuset),
                         package != nullptr ? static_cast<int>(package->logical_index) : 0,
                         hwloc_bitmap_first(core->nodeset)});
    }
    return cores;
}

Bridges bridges_above(const hwloc_obj* device) {
    Bridges bridges;
    for (const hwloc_obj* above = device->parent; above != nullptr; above = above->parent) {
        if (above->type == HWLOC_OBJ_BRIDGE)
            bridges.insert(bridges.begin(), static_cast<int>(above->logical_index));
    }
    return bridges;
}

// Display and 3D controllers from NVIDIA, AMD and Intel, which leaves out a BMC's video chip.
// AMD's MI300 calls itself a processing accelerator.
bool is_gpu(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
    const int kind = pci.class_id >> 8;
    return (pci.vendor_id == 0x10de && kind == 0x03) ||
           (pci.vendor_id == 0x1002 && (kind == 0x03 || kind == 0x12)) ||
           (pci.vendor_id == 0x8086 && pci.class_id == 0x0380);
}

// hwloc lists them by their place in the machine, and Slurm numbers them by their address.
std::vector<hwloc_obj_t> gpus_of(const Hwloc& machine) {
    std::vector<hwloc_obj_t> gpus;
    for (hwloc_obj_t pci = nullptr; (pci = hwloc_get_next_pcidev(machine.get(), pci)) != nullptr;) {
        if (is_gpu(pci->attr->pcidev)) gpus.push_back(pci);
    }
    const auto address = [](const hwloc_obj* gpu) {
        const auto& pci = gpu->attr->pcidev;
        return std::tuple(pci.domain, pci.bus, pci.dev, pci.func);
    };
    std::stable_sort(gpus.begin(), gpus.end(), [&](const hwloc_obj* a, const hwloc_obj* b) {
        return address(a) < address(b);
    });
    return gpus;
}

// All zeros for a device in software.
hwloc_obj_attr_u::hwloc_pcidev_attr_s card_of(const hwloc_obj* device) {
    const hwloc_obj* pci = device->parent;
    return pci->type == HWLOC_OBJ_PCI_DEVICE ? pci->attr->pcidev
                                             : hwloc_obj_attr_u::hwloc_pcidev_attr_s{};
}

// Intel's or Cornelis's, whatever udev has called it.
bool is_hfi(const hwloc_obj* device) {
    const std::string_view name = device->name;
    const auto card = card_of(device);
    return name.starts_with("hfi1_") || name.starts_with("hfi2_") || card.vendor_id == 0x434e ||
           (card.vendor_id == 0x8086 && (card.device_id & ~1) == 0x24f0);
}

std::string port_info(hwloc_obj_t device, int port, std::string_view what) {
    const char* value =
        hwloc_obj_get_info_by_name(device, fmt::format("Port{}{}", port, what).c_str());
    return value != nullptr ? value : "";
}

// A RoCE port has a GID for each of its IP addresses. hwloc records no netmask.
std::string roce_address(hwloc_obj_t device, int port) {
    constexpr int kGidsSearched = 16;
    for (int index = 0; index < kGidsSearched; ++index) {
        std::string gid = port_info(device, port, fmt::format("GID{}", index));
        if (!gid.empty() && !gid.starts_with("fe80:")) return gid;
    }
    return "";
}

// hwloc records no link layer either, but only on Ethernet is a live port without a LID.
Fabric fabric_of(hwloc_obj_t device, int port, bool active) {
    const std::string lid = port_info(device, port, "LID");
    const bool ethernet = active && !lid.empty() ? lid.find_first_not_of("0x") == lid.npos
                                                 : card_of(device).class_id == 0x0200;
    if (ethernet && !is_hfi(device))
        return {.link_layer = kEthernet, .subnet = active ? roce_address(device, port) : ""};
    return {.link_layer = is_hfi(device) ? kOmniPath : kInfiniBand,
            .subnet = active ? gid_prefix(port_info(device, port, "GID0")) : ""};
}

Device device_of(const Hwloc& machine, hwloc_obj_t os) {
    constexpr int kMaxPorts = 255;
    Device device{
        .name = os->name, .hfi = is_hfi(os), .unit = -1, .cpus = cpus_next_to(machine, os)};
    for (int port = 1; port <= kMaxPorts; ++port) {
        const std::string state = port_info(os, port, "State");
        if (state.empty()) break;
        const bool active = state == "4";  // IBV_PORT_ACTIVE
        device.ports.push_back({port, active, fabric_of(os, port, active)});
    }
    device.active =
        device.ports.empty() || std::any_of(device.ports.begin(), device.ports.end(),
                                            [](const Port& port) { return port.active; });
    return device;
}

// Into the order in which a node lists them, which settles ties and numbers the HFIs.
void arrange(std::vector<Device>& devices) {
    std::sort(devices.begin(), devices.end(),
              [](const Device& a, const Device& b) { return comes_before(a.name, b.name); });
    int units = 0;
    for (Device& device : devices) {
        if (device.hfi) device.unit = units++;
    }
    mark_outclassed(devices);
}

// Reads `xml`, or this machine when that is null.
Result<Machine> read_machine(const std::string* xml) {
    hwloc_topology_t raw = nullptr;
    if (hwloc_topology_init(&raw) != 0) return fail_errno("hwloc cannot start");
    const Hwloc hwloc(raw, hwloc_topology_destroy);
    hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_io_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if ((xml != nullptr &&
         hwloc_topology_set_xmlbuffer(raw, xml->c_str(), static_cast<int>(xml->size() + 1)) != 0) ||
        hwloc_topology_load(raw) != 0) {
        return fail_errno("hwloc cannot load the topology");
    }
    hwloc_topology_allow(raw, nullptr, nullptr, HWLOC_ALLOW_FLAG_ALL);

    Machine machine{.topology = {.cores = cores_of(hwloc)}};
    for (hwloc_obj_t gpu : gpus_of(hwloc)) {
        machine.topology.gpus.push_back(cpus_next_to(hwloc, gpu));
        machine.topology.gpu_bridges.push_back(bridges_above(gpu));
    }
    for (hwloc_obj_t os = nullptr; (os = hwloc_get_next_osdev(raw, os)) != nullptr;) {
        if (os->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS || os->name == nullptr) continue;
        machine.topology.device_bridges[os->name] = bridges_above(os);
        machine.devices.push_back(device_of(hwloc, os));
    }
    arrange(machine.devices);
    char* exported = nullptr;
    int size = 0;
    if (hwloc_topology_export_xmlbuffer(raw, &exported, &size, 0) != 0) {
        return fail_errno("hwloc cannot export the topology");
    }
    machine.xml = exported;
    hwloc_free_xmlbuffer(raw, exported);
    return machine;
}

// A file whose objects contradict each other can still crash hwloc, so a child tries it first.
bool hwloc_can_load(const std::string& xml) {
    const auto child = start_copy([&] {
        ::prctl(PR_SET_DUMPABLE, 0);
        const Fd nowhere(::open("/dev/null", O_WRONLY | O_CLOEXEC));
        ::dup2(nowhere.get(), STDERR_FILENO);
        return read_machine(&xml) ? 0 : 1;
    });
    int status = 0;
    if (child) TEMP_FAILURE_RETRY(::waitpid(*child, &status, 0));
    return status == 0;
}

Result<Machine> parse_machine(const std::string& xml) {
    if (!hwloc_can_load(xml)) return fail("hwloc cannot load its objects");
    auto machine = read_machine(&xml);
    if (machine && machine->topology.cores.empty()) return fail("it has no cores");
    return machine;
}

}  // namespace

Result<Machine> discover_machine() {
    return read_machine(nullptr);
}

Result<Machine> load_machine(const std::string& xml_path) {
    const auto xml = read_file(xml_path, kMaxTopologyBytes);
    if (!xml) return pass_on(xml);
    auto machine = clean_topology_xml(*xml).and_then(parse_machine);
    if (!machine) {
        return fail_because(machine.error(), "{} is not a topology as `lstopo --of xml` writes it",
                            xml_path);
    }
    return machine;
}

}  // namespace berth
