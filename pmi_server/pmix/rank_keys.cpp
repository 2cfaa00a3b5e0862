#include "pmi_server/pmix/rank_keys.hpp"

#include <algorithm>

#include "common/text.hpp"
#include "pmi_server/node/grant_keys.hpp"

namespace berth::pmi {
namespace {

void describe_devices(const RankGrant& grant, const NodeTopology& topology, Infos& infos) {
    std::vector<std::string> names;
    names.reserve(grant.hfi_units.size() + 1);
    for (const int unit : grant.hfi_units) names.push_back(hfi_name(unit));
    if (!grant.verbs_device.empty() &&
        std::find(names.begin(), names.end(), grant.verbs_device) == names.end()) {
        names.push_back(grant.verbs_device);
    }
    for (const std::string& rail : grant.verbs_rails) {
        if (std::find(names.begin(), names.end(), rail) == names.end()) names.push_back(rail);
    }
    if (names.empty()) return;

    std::vector<NodeTopology::Device> devices;
    devices.reserve(names.size());  // The two arrays below point into it.
    std::vector<pmix_device_distance_t> distances;
    std::vector<pmix_endpoint_t> endpoints;
    for (std::string& name : names) {
        auto& device = devices.emplace_back(topology.device(name, grant.cpus));
        distances.push_back({device.uuid.data(), name.data(), PMIX_DEVTYPE_OPENFABRICS,
                             device.nearest, device.farthest});
        endpoints.push_back({device.uuid.data(),
                             name.data(),
                             {const_cast<char*>(grant.job_key.data()), grant.job_key.size()}});
    }
    const bool psm2 = !grant.hfi_units.empty();
    Infos fabric;
    fabric.add_text(PMIX_ALLOC_FABRIC_ID, "berth")
        .add_text(PMIX_ALLOC_FABRIC_TYPE, psm2 ? "psm2" : "verbs")
        .add_text(PMIX_ALLOC_FABRIC_PLANE, join(names, ","))
        .add_size(PMIX_ALLOC_FABRIC_ENDPTS, psm2 ? grant.endpoints : grant.qps)
        .add_size(PMIX_ALLOC_FABRIC_ENDPTS_NODE, psm2 ? grant.step_contexts : grant.step_qps)
        .add_bytes(PMIX_ALLOC_FABRIC_SEC_KEY, grant.job_key);
    // A client older than PMIx 4 stops reading a rank's keys at a type that it does not know, so
    // the two arrays come last.
    infos.add_infos(PMIX_ALLOC_FABRIC, fabric)
        .add_array(PMIX_DEVICE_DISTANCES, distances.data(), distances.size(), PMIX_DEVICE_DIST)
        .add_array(PMIX_FABRIC_ENDPT, endpoints.data(), endpoints.size(), PMIX_ENDPOINT);
}

}  // namespace

RankKeys make_rank_keys(const RankGrant& grant, const std::string& grant_path,
                        const NodeTopology& topology) {
    const std::string locality = topology.locality(grant.cpus);
    Infos infos;
    if (!grant.cpus.empty()) infos.add_text(PMIX_CPUSET, "hwloc:" + format_ranges(grant.cpus));
    if (!locality.empty()) infos.add_text(PMIX_LOCALITY_STRING, locality);
    describe_devices(grant, topology, infos);
    return {encode(grant_keys_of(grant, locality, grant_path)), pack_infos(infos.span())};
}

}  // namespace berth::pmi
