#include "pmi_server/pmix/topology.hpp"

namespace berth::pmi {

Result<NodeTopology> NodeTopology::load(const std::string& path) {
    hwloc_topology_t raw = nullptr;
    if (hwloc_topology_init(&raw) != 0) return fail_errno("cannot start hwloc");
    NodeTopology topology(raw);
    hwloc_topology_set_io_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM);
    const bool loaded = (path.empty() || hwloc_topology_set_xml(raw, path.c_str()) == 0) &&
                        hwloc_topology_load(raw) == 0;
    if (loaded) return topology;
    if (path.empty()) return fail_errno("hwloc cannot examine the node");
    return load("");
}

std::string NodeTopology::locality(const std::vector<int>& cpus) const {
    const std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)> bitmap(hwloc_bitmap_alloc(),
                                                                               hwloc_bitmap_free);
    for (const int cpu : cpus) hwloc_bitmap_set(bitmap.get(), cpu);
    std::string source = "hwloc";
    const pmix_cpuset_t cpuset{source.data(), bitmap.get()};
    char* text = nullptr;
    PMIx_server_generate_locality_string(&cpuset, &text);
    const std::unique_ptr<char, decltype(&std::free)> owned(text, std::free);
    return text == nullptr ? "" : text;
}

NodeTopology::Device NodeTopology::device(const std::string& name,
                                          const std::vector<int>& cpus) const {
    hwloc_obj_t found = hwloc_get_next_osdev(get(), nullptr);
    while (found != nullptr && (found->name == nullptr || found->name != name)) {
        found = hwloc_get_next_osdev(get(), found);
    }
    if (found == nullptr) return {"fab://" + name};

    // The form by which PMIx and Open MPI know an OpenFabrics device.
    const char* node = hwloc_obj_get_info_by_name(found, "NodeGUID");
    const char* system = hwloc_obj_get_info_by_name(found, "SysImageGUID");
    Device device{"fab://" + (node != nullptr && system != nullptr
                                  ? fmt::format("{}::{}", node, system)
                                  : name)};
    hwloc_obj_t home = hwloc_get_non_io_ancestor_obj(get(), found);
    std::vector<uint16_t> distances;
    for (const int cpu : cpus) {
        if (hwloc_obj_t processor = hwloc_get_pu_obj_by_os_index(get(), cpu)) {
            const int shared = hwloc_get_common_ancestor_obj(get(), home, processor)->depth;
            distances.push_back(processor->depth - shared);
        }
    }
    if (distances.empty()) return device;
    device.nearest = *std::min_element(distances.begin(), distances.end());
    device.farthest = *std::max_element(distances.begin(), distances.end());
    return device;
}

}  // namespace berth::pmi
