berth_unit_test(runtime
                SOURCES address_test.cpp allowance_test.cpp inquiry_test.cpp launch_test.cpp
                        roster_test.cpp settings_test.cpp
                LIBRARIES berth_runtime)
berth_unit_test(alone SOURCES alone_test.cpp LIBRARIES berth::berth berth_runtime)
