berth_unit_test(reservation
  SOURCES cores_test.cpp exports_test.cpp inventory_test.cpp ledger_test.cpp planner_test.cpp
          policy_test.cpp property_test.cpp slurm_text_test.cpp tally_test.cpp
  LIBRARIES berth_reservation berth_spank berth_topology)
target_compile_definitions(reservation_test PRIVATE BERTH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
