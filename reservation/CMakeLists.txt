# Apart from the rest, so that libberth needs neither hwloc nor JSON.
add_library(berth_rank_grant STATIC
  environment/rank_grant.cpp inventory/interfaces.cpp inventory/inventory.cpp)
target_link_libraries(berth_rank_grant PUBLIC berth_common)

# Decisions, as pure functions.
file(GLOB planner_sources CONFIGURE_DEPENDS environment/*.cpp planner/*.cpp)
list(FILTER planner_sources EXCLUDE REGEX "/rank_grant\\.cpp$")
add_library(berth_planner STATIC ${planner_sources} ledger/holdings.cpp)
target_link_libraries(berth_planner PUBLIC berth_rank_grant)

# What is read from a node or stored on it.
add_library(berth_reservation STATIC
  inventory/node_facts.cpp ledger/decision.cpp ledger/grant_json.cpp ledger/ledger.cpp
  ledger/ledger_format.cpp ledger/ledger_reader.cpp ledger/lifetime.cpp ledger/metrics.cpp
  ledger/processes.cpp ledger/wakeups.cpp)
target_link_libraries(berth_reservation PUBLIC berth_planner nlohmann_json::nlohmann_json Threads::Threads)

add_library(berth_topology STATIC
  inventory/topology.cpp inventory/topology_xml.cpp inventory/verbs_limits.cpp)
target_link_libraries(berth_topology PUBLIC berth_rank_grant PRIVATE berth_ibverbs PkgConfig::hwloc)
