# Apart from the rest, so that libberth needs neither hwloc nor JSON.
add_library(berth_rank_grant STATIC inventory.cpp rank_grant.cpp)
target_link_libraries(berth_rank_grant PUBLIC berth_common)

# Decisions, as pure functions.
add_library(berth_planner STATIC
  contexts.cpp cores.cpp exports.cpp grant.cpp holdings.cpp launcher.cpp marks.cpp options.cpp planner.cpp
  policy.cpp psm2_settings.cpp quota.cpp refusal.cpp seating.cpp verbs_budget.cpp)
target_link_libraries(berth_planner PUBLIC berth_rank_grant)

# What is read from a node or stored on it.
add_library(berth_reservation STATIC
  decision.cpp grant_json.cpp ledger.cpp ledger_format.cpp metrics.cpp node_facts.cpp
  processes.cpp)
target_link_libraries(berth_reservation PUBLIC berth_planner nlohmann_json::nlohmann_json Threads::Threads)

add_library(berth_topology STATIC topology.cpp verbs_limits.cpp)
target_link_libraries(berth_topology PUBLIC berth_common PRIVATE PkgConfig::hwloc ${CMAKE_DL_LIBS})
