// Tells other libraries which ports and interfaces to use. Where all are equally good, that is
// nothing. All of it is advice, which yields to a setting of the user's or the site's.
#pragma once

#include <string>
#include <vector>

#include "common/environment.hpp"
#include "reservation/environment/rank_grant.hpp"
#include "reservation/inventory/interfaces.hpp"
#include "reservation/planner/fabric.hpp"

namespace berth {

// A device's name means something on one node only, and launchers forward variables to others.
enum class Audience {
    ranks,            // The task, or all that it starts, stays on this node.
    open_mpi_daemon,  // Its ranks must agree with those that mpirun starts on its own node.
    launcher,         // It may forward its variables, so they only name files of this node's.
};

struct NetworkSituation {
    const Inventory& inventory;
    const Policy& policy;
    const std::vector<Interface>& interfaces;
    std::optional<FabricChoice> fabric;  // By default, this node's own best.
    Audience audience = Audience::ranks;
    bool starts_ranks = false;
    bool several_nodes = false;
    bool may_tell_open_mpi = false;  // Of interfaces. It aborts if it is given two such lists.
    std::string srun_address;        // Whatever network it is on, that leads to other nodes.
    bool has_contexts = false;
};

struct NetworkAdvice {
    Environment variables;
    Environment rails;  // The user asked for these, so they do not yield to a library's files.
    // By name. Their folder is the same for the same contents, and `variables` point to it.
    Environment files;
    std::string folder;
};

// `grant` is the task's, if it has one. Otherwise `index` spreads the node's tasks.
NetworkAdvice advise_networks(const NetworkSituation& at, const RankGrant* grant, int index);

// `advice` without the variables of each library for which `settings` has made the choice. A file
// cannot choose a transport that some of the step's nodes lack.
enum class Source { environment, files };
Environment yielding_to(const Environment& settings, Environment advice,
                        Source source = Source::environment);

// Whether a library's configuration file could make any of `advice` yield.
bool may_yield_to_files(const Environment& advice);

// What the user should hear when `settings` keep a library off the rails that were asked for.
std::vector<std::string> rail_notes(const Environment& settings);

std::vector<std::string> network_variables();

}  // namespace berth
