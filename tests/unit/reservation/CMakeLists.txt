file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
berth_unit_test(reservation
  SOURCES ${sources}
  LIBRARIES berth_reservation berth_spank berth_topology)
target_compile_definitions(reservation_test PRIVATE BERTH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
