// The keys that describe a step and its ranks to PMIx clients.
#pragma once

#include "pmi_server/pmix/topology.hpp"
#include "pmi_server/service.hpp"

namespace berth::pmi {

// What is true on every node. The library derives each rank's node and local rank from it, but
// only from a registration that holds nothing about single ranks.
Result<Infos> describe_placement(const Layout& layout);

// In place of that, for a step that is too large to map: its size, and the ranks of one member, if
// `member` is one. Every client keeps kilobytes for each rank that is described.
Infos describe_neighbours(const Layout& layout, size_t member);

// Which application each rank belongs to.
void describe_ranks_apps(const Layout& layout, Infos& infos);

// What only the step's own nodes know.
void describe_own_step(const ServiceSetup& setup, const Layout& layout,
                       const std::optional<SpawnContext>& spawn_context, Infos& infos);

Infos describe_rank(const RankGrant& grant, const Layout& layout, const Environment& grant_keys,
                    const NodeTopology& topology);

// The rank's grant under the standard's keys.
Infos standard_grant_keys(const RankGrant& grant, const Environment& grant_keys,
                          const NodeTopology& topology);

// These give keys as a direct modex carries them.
std::string pack_grant_keys(const Environment& grant_keys);
std::string pack_infos(Infos infos);

}  // namespace berth::pmi
