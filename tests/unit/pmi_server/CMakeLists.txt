berth_unit_test(pmi_server
  SOURCES collectives_test.cpp hub_test.cpp layout_test.cpp spawn_test.cpp wire_test.cpp
  LIBRARIES berth_pmi_hub)
