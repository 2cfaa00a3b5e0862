// A local rank's grant, under Berth's keys and under the standard's.
#pragma once

#include "pmi_server/pmix/topology.hpp"
#include "reservation/environment/rank_grant.hpp"

namespace berth::pmi {

// Only while the PMIx server runs.
RankKeys make_rank_keys(const RankGrant& grant, const std::string& grant_path,
                        const NodeTopology& topology);

}  // namespace berth::pmi
