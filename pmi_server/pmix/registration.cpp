#include "pmi_server/pmix/registration.hpp"

#include <fmt/format.h>

#include "common/text.hpp"
#include "pmi_server/node/grant_keys.hpp"
#include "pmi_server/pmix/host.hpp"

namespace berth::pmi {
namespace {

constexpr const char* kOversubscribed = "pmix.ndosub";  // PMIX_NODE_OVERSUBSCRIBED, since 4.1.

Result<> add_map(Infos& infos, const char* key, const std::string& list,
                 decltype(&PMIx_generate_regex) generate) {
    char* map = nullptr;
    const pmix_status_t status = generate(list.c_str(), &map);
    if (status != PMIX_SUCCESS)
        return fail("PMIx cannot make {}: {}", key, PMIx_Error_string(status));
    const std::unique_ptr<char, decltype(&std::free)> owned(map, std::free);
    infos.add(key, map, PMIX_REGEX);
    return {};
}

Infos for_rank(pmix_rank_t rank) {
    Infos infos;
    infos.add(PMIX_RANK, &rank, PMIX_PROC_RANK);
    return infos;
}

Infos describe_size(const Layout& layout) {
    Infos infos;
    infos.add_text(PMIX_JOBID, layout.name)
        .add_count(PMIX_JOB_SIZE, layout.size())
        .add_count(PMIX_MAX_PROCS, layout.size())
        .add_count(PMIX_UNIV_SIZE, layout.universe)
        .add_count(PMIX_JOB_NUM_APPS, layout.app_sizes.size());
    return infos;
}

void describe_apps(const Layout& layout, Infos& infos) {
    pmix_rank_t first = 0;
    for (size_t app = 0; app < layout.app_sizes.size(); ++app) {
        Infos about;
        about.add_count(PMIX_APPNUM, app)
            .add_count(PMIX_APP_SIZE, layout.app_sizes[app])
            .add(PMIX_APPLDR, &first, PMIX_PROC_RANK);
        infos.add_infos(PMIX_APP_INFO_ARRAY, about);
        first += layout.app_sizes[app];
    }
}

// Two components on one node have a server each, and so count as two nodes: "n0" and "n0+1".
std::vector<std::string> host_names(const Layout& layout) {
    std::map<std::string, int> uses;
    std::vector<std::string> names;
    for (const Member& member : layout.members) {
        const int earlier = uses[member.node]++;
        names.push_back(earlier == 0 ? member.node : fmt::format("{}+{}", member.node, earlier));
    }
    return names;
}

void describe_devices(const RankGrant& grant, const NodeTopology& topology, Infos& infos) {
    std::vector<std::string> names;
    names.reserve(grant.hfi_units.size() + 1);
    for (const int unit : grant.hfi_units) names.push_back(hfi_name(unit));
    if (!grant.verbs_device.empty() &&
        std::find(names.begin(), names.end(), grant.verbs_device) == names.end()) {
        names.push_back(grant.verbs_device);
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

void describe_grant(const RankGrant& grant, const Environment& grant_keys,
                    const NodeTopology& topology, Infos& infos) {
    if (!grant.cpus.empty()) infos.add_text(PMIX_CPUSET, "hwloc:" + format_ranges(grant.cpus));
    const std::string& locality = grant_keys.at("berth.locality");
    if (!locality.empty()) infos.add_text(PMIX_LOCALITY_STRING, locality);
    describe_devices(grant, topology, infos);
}

// A direct modex is a series of key-value pairs, each a count of one, a key and a value. The
// library's type for that is private, but packing a value alone gives the same count and value.
std::string pack_pair(const char* key, const pmix_value_t& value) {
    const uint8_t byte = 0;
    const size_t count_bytes = pack(&byte, 1, PMIX_BYTE).size() - sizeof byte;
    return pack(&key, 1, PMIX_STRING) + pack(&value, 1, PMIX_VALUE).substr(count_bytes);
}

}  // namespace

Result<Infos> describe_placement(const Layout& layout) {
    std::vector<std::string> rank_lists;
    rank_lists.reserve(layout.members.size());
    for (const Member& member : layout.members) {
        rank_lists.push_back(fmt::format("{}", fmt::join(member.ranks(), ",")));
    }
    Infos infos = describe_size(layout);
    return add_map(infos, PMIX_NODE_MAP, join(host_names(layout), ","), PMIx_generate_regex)
        .and_then(
            [&] { return add_map(infos, PMIX_PROC_MAP, join(rank_lists, ";"), PMIx_generate_ppn); })
        .map([&] { return std::move(infos); });
}

Infos describe_neighbours(const Layout& layout, size_t member) {
    Infos infos = describe_size(layout);
    infos.add_count(PMIX_NUM_NODES, layout.members.size());
    // OpenPMIx 4.2.2 turns every client away if it knows nothing of the last rank.
    const int last = layout.size() - 1;
    infos.add_infos(PMIX_PROC_DATA, for_rank(last).add_count(PMIX_APPNUM, layout.app_of(last)));
    if (member >= layout.members.size()) return infos;
    const std::string& host = layout.members[member].node;
    const std::vector<int> ranks = layout.members[member].ranks();
    const pmix_rank_t leader = ranks.front();
    Infos node;
    node.add_text(PMIX_HOSTNAME, host)
        .add_count(PMIX_NODEID, member)
        .add_text(PMIX_LOCAL_PEERS, fmt::format("{}", fmt::join(ranks, ",")))
        .add_count(PMIX_LOCAL_SIZE, ranks.size())
        .add(PMIX_LOCALLDR, &leader, PMIX_PROC_RANK);
    infos.add_infos(PMIX_NODE_INFO_ARRAY, node);
    for (size_t index = 0; index < ranks.size(); ++index) {
        const auto place = static_cast<uint16_t>(index);
        infos.add_infos(PMIX_PROC_DATA, for_rank(ranks[index])
                                            .add_count(PMIX_APPNUM, layout.app_of(ranks[index]))
                                            .add_text(PMIX_HOSTNAME, host)
                                            .add_count(PMIX_NODEID, member)
                                            .add(PMIX_LOCAL_RANK, &place, PMIX_UINT16)
                                            .add(PMIX_NODE_RANK, &place, PMIX_UINT16));
    }
    return infos;
}

// With one application there is nothing to say of other nodes' ranks.
void describe_ranks_apps(const Layout& layout, Infos& infos) {
    for (int rank = 0; layout.app_sizes.size() > 1 && rank < layout.size(); ++rank)
        infos.add_infos(PMIX_PROC_DATA, for_rank(rank).add_count(PMIX_APPNUM, layout.app_of(rank)));
}

void describe_own_step(const ServiceSetup& setup, const Layout& layout,
                       const std::optional<SpawnContext>& spawn_context, Infos& infos) {
    infos.add_text(PMIX_TMPDIR, setup.scratch)
        .add_text(PMIX_NSDIR, setup.scratch)
        .add_flag(PMIX_TDIR_RMCLEAN);
    const RankGrant& any = setup.ranks.front();
    if (any.oversubscribed) infos.add_flag(kOversubscribed);
    if (!any.job_key.empty()) {
        // Open MPI 5 takes PSM2's key from here, in this form.
        const size_t half = any.job_key.size() / 2;
        infos.add_text(PMIX_CREDENTIAL,
                       any.job_key.substr(0, half) + "-" + any.job_key.substr(half));
        infos.add_bytes(PMIX_ALLOC_FABRIC_SEC_KEY, any.job_key);
    }
    if (spawn_context) {
        const pmix_proc_t parent =
            to_proc(spawn_context->parent_namespace, spawn_context->parent_rank);
        infos.add_flag(PMIX_SPAWNED).add(PMIX_PARENT_ID, &parent, PMIX_PROC);
    }
    describe_apps(layout, infos);
}

Infos describe_rank(const RankGrant& grant, const Layout& layout, const Environment& grant_keys,
                    const NodeTopology& topology) {
    Infos infos = for_rank(grant.rank);
    infos.add_count(PMIX_APPNUM, layout.app_of(grant.rank));
    for (const auto& [key, value] : grant_keys) infos.add_text(key.c_str(), value);
    describe_grant(grant, grant_keys, topology, infos);
    return infos;
}

Infos standard_grant_keys(const RankGrant& grant, const Environment& grant_keys,
                          const NodeTopology& topology) {
    Infos infos;
    describe_grant(grant, grant_keys, topology, infos);
    return infos;
}

std::string pack_grant_keys(const Environment& grant_keys) {
    std::string packed;
    for (const auto& [key, text] : grant_keys) {
        packed +=
            pack_pair(key.c_str(), {PMIX_STRING, {.string = const_cast<char*>(text.c_str())}});
    }
    return packed;
}

std::string pack_infos(Infos infos) {
    std::string packed;
    for (const pmix_info_t& info : InfoSpan(infos.data(), infos.size()))
        packed += pack_pair(info.key, info.value);
    return packed;
}

}  // namespace berth::pmi
