berth_unit_test(formats SOURCES released_test.cpp LIBRARIES berth_reservation)
target_compile_definitions(formats_test PRIVATE BERTH_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
