berth_unit_test(pmi_server
  SOURCES collectives_test.cpp hub_test.cpp layout_test.cpp modex_server_test.cpp
          pmix_workarounds_test.cpp rank_monitor_test.cpp spawn_test.cpp spawner_test.cpp
          task_setup_test.cpp waits_test.cpp watchdog_test.cpp wire_server_test.cpp wire_test.cpp
  LIBRARIES berth_pmi_hub berth_pmi_node)
