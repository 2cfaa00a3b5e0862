berth_unit_test(reservation
  SOURCES cores_test.cpp device_settings_test.cpp exports_test.cpp holdings_test.cpp
          inventory_test.cpp launcher_test.cpp ledger_test.cpp occupancy_test.cpp planner_test.cpp
          policy_test.cpp property_test.cpp queue_test.cpp quota_test.cpp refusal_test.cpp
          slurm_text_test.cpp step_kind_test.cpp tally_test.cpp wakeups_test.cpp
  LIBRARIES berth_reservation berth_spank berth_topology)
target_compile_definitions(reservation_test PRIVATE BERTH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
