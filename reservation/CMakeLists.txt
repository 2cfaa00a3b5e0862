# Apart from the rest, so that libberth needs neither hwloc nor JSON.
add_library(berth_rank_grant STATIC
  environment/rank_grant.cpp inventory/inventory.cpp)
target_link_libraries(berth_rank_grant PUBLIC berth_common)

# Decisions, as pure functions.
add_library(berth_planner STATIC
  environment/device_settings.cpp environment/exports.cpp environment/marks.cpp environment/psm2_settings.cpp ledger/holdings.cpp
  planner/contexts.cpp planner/cores.cpp planner/grant.cpp planner/launcher.cpp planner/options.cpp
  planner/planner.cpp planner/policy.cpp planner/quota.cpp planner/refusal.cpp planner/seating.cpp
  planner/verbs_budget.cpp
  planner/occupancy.cpp planner/queue.cpp planner/step_kind.cpp)
target_link_libraries(berth_planner PUBLIC berth_rank_grant)

# What is read from a node or stored on it.
add_library(berth_reservation STATIC
  inventory/node_facts.cpp ledger/decision.cpp ledger/grant_json.cpp ledger/ledger.cpp
  ledger/ledger_format.cpp ledger/ledger_reader.cpp ledger/lifetime.cpp ledger/metrics.cpp
  ledger/processes.cpp ledger/wakeups.cpp)
target_link_libraries(berth_reservation PUBLIC berth_planner nlohmann_json::nlohmann_json Threads::Threads)

add_library(berth_topology STATIC
  inventory/topology.cpp inventory/verbs_limits.cpp)
target_link_libraries(berth_topology PUBLIC berth_common PRIVATE berth_ibverbs PkgConfig::hwloc)
