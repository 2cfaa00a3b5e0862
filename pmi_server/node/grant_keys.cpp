#include "pmi_server/node/grant_keys.hpp"

#include "common/text.hpp"

namespace berth::pmi {

Environment grant_keys_of(const RankGrant& grant, const std::string& locality,
                          const std::string& grant_path) {
    using std::to_string;
    std::vector<std::string> hfis;
    hfis.reserve(grant.hfi_units.size());
    for (const int unit : grant.hfi_units) hfis.push_back(hfi_name(unit));
    return {
        {"berth.cpuset", format_ranges(grant.cpus)},
        {"berth.progress_cpuset", format_ranges(grant.progress_cpus)},
        {"berth.locality", locality},
        {"berth.hfi.devices", join(hfis, ",")},
        {"berth.hfi.endpoints", to_string(grant.endpoints)},
        {"berth.hfi.sharers", hfis.empty() ? "" : to_string(grant.sharers)},
        {"berth.hfi.contexts", to_string(grant.step_contexts)},
        {"berth.verbs.device", grant.verbs_device},
        {"berth.verbs.qps", to_string(grant.qps)},
        {"berth.job_key", grant.job_key},
        {"berth.grant", grant_path},
    };
}

bool is_grant_key(std::string_view key) {
    static const Environment any = grant_keys_of({}, "", "");
    return any.contains(key);
}

}  // namespace berth::pmi
