berth_unit_test(pmi_server
  SOURCES client_check_test.cpp collectives_test.cpp hub_test.cpp layout_test.cpp
          modex_server_test.cpp pmix_workarounds_test.cpp rank_monitor_test.cpp spawn_test.cpp
          spawner_test.cpp step_end_test.cpp tables_test.cpp task_setup_test.cpp versions_test.cpp
          waits_test.cpp watchdog_test.cpp wire_server_test.cpp wire_test.cpp
          ${PROJECT_SOURCE_DIR}/pmi_server/pmix/client_check.cpp
  LIBRARIES berth_pmi_hub berth_pmi_node PkgConfig::pmix)
