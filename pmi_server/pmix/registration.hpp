// The keys that describe a step and its ranks to PMIx clients.
#pragma once

#include "pmi_server/pmix/values.hpp"
#include "pmi_server/service.hpp"

namespace berth::pmi {

// What is true on every node. The library derives each rank's node and local rank from it, but
// only from a registration that holds nothing about single ranks.
Result<Infos> describe_placement(const Layout& layout, uint32_t job);

// In place of that, for a step that is too large to map: its size, and the ranks of one member, if
// `member` is one. Every client keeps kilobytes for each rank that is described.
Infos describe_neighbours(const Layout& layout, uint32_t job, size_t member);

// What only the step's own nodes know. `keys` are those of the local ranks. Other nodes' ranks are
// left out unless the step is `mapped`.
Infos describe_own_step(const ServiceSetup& setup, const Layout& layout,
                        const std::optional<SpawnContext>& spawn_context,
                        const std::map<int, RankKeys>& keys, bool mapped);

// A folder for that rank alone.
std::string rank_folder(const ServiceSetup& setup, int rank);

// Adds the keys to what the library has of the rank for the clients of other nodes than the rank's.
// Before OpenPMIx 6 it ignores this for a step that has no client here. Not on its own thread.
void store_remote_keys(const pmix_proc_t& owner, const RankKeys& keys);

// Has the library turn keys into data such as a rank commits. `done` runs on the library's thread.
void export_keys(const RankKeys& keys, std::function<void(std::string)> done);

}  // namespace berth::pmi
