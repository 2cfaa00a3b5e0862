berth_unit_test(cli
  SOURCES cluster_checks_test.cpp doctor_test.cpp hostfile_test.cpp log_test.cpp
          node_names_test.cpp plan_test.cpp
          site_test.cpp status_test.cpp
  LIBRARIES berth_cli)
