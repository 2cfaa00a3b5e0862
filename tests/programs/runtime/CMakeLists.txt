add_executable(conformance conformance.cpp matching_cases.cpp traffic_cases.cpp)
target_link_libraries(conformance PRIVATE berth::berth fmt::fmt Threads::Threads)

add_executable(scenario scenario.cpp slow_driver.cpp)
target_link_libraries(scenario PRIVATE berth::berth fmt::fmt Threads::Threads)
set_target_properties(scenario PROPERTIES ENABLE_EXPORTS ON)
if(BERTH_SANITIZE)
  target_compile_definitions(scenario PRIVATE BERTH_SANITIZED)
endif()

# These are slow to optimize, and the code under test is in the library.
target_compile_options(conformance PRIVATE -O0)
target_compile_options(scenario PRIVATE -O0)

pkg_check_modules(runtime_ompi QUIET IMPORTED_TARGET ompi-c)
if(runtime_ompi_FOUND)
  add_executable(beside_mpi beside_mpi.c)
  target_link_libraries(beside_mpi PRIVATE berth::berth PkgConfig::runtime_ompi)
endif()
