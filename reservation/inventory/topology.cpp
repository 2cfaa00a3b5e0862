#include "reservation/inventory/topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <memory>

#include "common/file.hpp"
#include "common/text.hpp"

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

bool is_hfi(const hwloc_obj* device) {
    const hwloc_obj* pci = device->parent;
    return std::string_view(device->name).starts_with("hfi1_") ||
           (pci->type == HWLOC_OBJ_PCI_DEVICE && pci->attr->pcidev.vendor_id == 0x8086 &&
            (pci->attr->pcidev.device_id & ~1) == 0x24f0);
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
    int units = 0;
    for (hwloc_obj_t os = nullptr; (os = hwloc_get_next_osdev(raw, os)) != nullptr;) {
        if (os->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS || os->name == nullptr) continue;
        machine.topology.device_bridges[os->name] = bridges_above(os);
        const bool hfi = is_hfi(os);
        machine.devices.push_back({.name = os->name,
                                   .hfi = hfi,
                                   .unit = hfi ? units++ : -1,
                                   .cpus = cpus_next_to(hwloc, os)});
    }
    char* exported = nullptr;
    int size = 0;
    if (hwloc_topology_export_xmlbuffer(raw, &exported, &size, 0) != 0) {
        return fail_errno("hwloc cannot export the topology");
    }
    machine.xml = exported;
    hwloc_free_xmlbuffer(raw, exported);
    return machine;
}

}  // namespace

Result<Machine> discover_machine() {
    return read_machine(nullptr);
}

Result<Machine> load_machine(const std::string& xml_path) {
    const auto xml = read_file(xml_path, kMaxTopologyBytes);
    if (!xml) return pass_on(xml);
    auto machine = read_machine(&*xml);
    if (!machine) return fail("{} is not a topology as `lstopo --of xml` writes it", xml_path);
    return machine;
}

}  // namespace berth
