# Apart from the test program, which is never optimized.
add_library(verbs_simulation STATIC simulated_network.cpp simulation.cpp)
target_link_libraries(verbs_simulation PUBLIC berth_verbs)

berth_unit_test(verbs
  SOURCES engine_test.cpp limits_test.cpp port_health_test.cpp retransmit_thread_test.cpp
    simulation_test.cpp
  LIBRARIES verbs_simulation)
# Sanitizers make a schedule ten times slower.
if(BERTH_SANITIZE)
  target_compile_definitions(verbs_test PRIVATE BERTH_SCHEDULES=10000)
else()
  target_compile_definitions(verbs_test PRIVATE BERTH_SCHEDULES=100000)
endif()
