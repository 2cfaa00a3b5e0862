#include "reservation/ledger/json.hpp"
#include "reservation/planner/grant.hpp"

namespace berth {

std::string to_json(const Grant& grant) {
    Json ranks = Json::array();
    for (size_t i = 0; i < grant.ranks.size(); ++i) {
        const RankGrant& rank = grant.ranks[i];
        const Seat& seat = grant.seats[i];
        ranks.push_back(
            {{"rank", rank.rank},
             {"cpus", rank.cpus},
             {"hfi_units", rank.hfi_units},
             {"context", !rank.hfi_units.empty() ? Json(seat.index % seat.contexts) : Json()},
             {"endpoints", rank.endpoints},
             {"sharers", rank.sharers},
             {"verbs_device", rank.verbs_device},
             {"verbs_rails", rank.verbs_rails},
             {"qps", rank.qps}});
    }
    const RankGrant first = grant.ranks.empty() ? RankGrant{} : grant.ranks[0];
    return to_text({{"version", kGrantVersion},
                    {"node", grant.node},
                    {"job", grant.job},
                    {"step", grant.step},
                    {"uid", grant.uid},
                    {"contexts", total_of(grant.resources.contexts)},
                    {"qps", total_of(grant.resources.qps)},
                    {"devices", grant.resources},
                    {"progress_cpus", first.progress_cpus},
                    {"oversubscribed", first.oversubscribed},
                    {"ranks", ranks}});
}

}  // namespace berth
