add_executable(conformance conformance.cpp matching_cases.cpp traffic_cases.cpp)
target_link_libraries(conformance PRIVATE berth::berth fmt::fmt Threads::Threads)

add_executable(scenario scenario.cpp slow_driver.cpp)
target_link_libraries(scenario PRIVATE berth::berth fmt::fmt Threads::Threads)
set_target_properties(scenario PROPERTIES ENABLE_EXPORTS ON)
if(BERTH_SANITIZE)
  target_compile_definitions(scenario PRIVATE BERTH_SANITIZED)
endif()

add_executable(posted posted.cpp event_cases.cpp one_sided_cases.cpp)
target_link_libraries(posted PRIVATE berth::berth fmt::fmt)

# It takes the address's format from berth_runtime, to forge one.
add_executable(service service.cpp)
target_link_libraries(service PRIVATE berth::berth berth_runtime)

# These are slow to optimize, and the code under test is in the library.
foreach(program conformance scenario posted service)
  target_compile_options(${program} PRIVATE -O0)
endforeach()

pkg_check_modules(runtime_ompi QUIET IMPORTED_TARGET ompi-c)
if(runtime_ompi_FOUND)
  add_executable(beside_mpi beside_mpi.c)
  target_link_libraries(beside_mpi PRIVATE berth::berth PkgConfig::runtime_ompi)
endif()
