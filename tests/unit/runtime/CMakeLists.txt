berth_unit_test(runtime SOURCES allowance_test.cpp roster_test.cpp settings_test.cpp
                LIBRARIES berth_runtime)
