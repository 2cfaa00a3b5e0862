if(TARGET berth_hfi_fabric)
  berth_unit_test(lab SOURCES context_test.cpp fabric_test.cpp LIBRARIES berth_hfi_fabric)
endif()
