add_executable(conformance conformance.cpp matching_cases.cpp traffic_cases.cpp)
target_link_libraries(conformance PRIVATE berth::berth fmt::fmt Threads::Threads)
