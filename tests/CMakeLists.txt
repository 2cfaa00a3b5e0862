find_package(GTest REQUIRED)

# Test programs stay out of bin/, which the lab puts on PATH.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# berth_unit_test(NAME SOURCES file... LIBRARIES target...) makes the GoogleTest program NAME_test.
function(berth_unit_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  # GoogleTest's macros are slow to optimize, and the code under test is in the libraries.
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS unit/*/CMakeLists.txt programs/*/CMakeLists.txt
     fuzz/CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

# Tests and benchmarks compile these with each MPI. Here they meet the warnings and the linters.
if(TARGET PkgConfig::open_mpi)
  file(GLOB traffic CONFIGURE_DEPENDS programs/fabric/traffic/*.c)
  add_library(mpi_programs OBJECT ${traffic} programs/fabric/early_finalize.c
              programs/pmi/mpi_client.c programs/pmi/shmem_client.c
              programs/verbs/mpi_alltoall.c ../contrib/bench/peers/mpi_spawn.c)
  # Open MPI has fault tolerance from release 5.
  if(open_mpi_VERSION VERSION_GREATER_EQUAL 5)
    target_sources(mpi_programs PRIVATE programs/pmi/ulfm_client.c)
  endif()
  target_link_libraries(mpi_programs PRIVATE PkgConfig::open_mpi)
  target_compile_options(mpi_programs PRIVATE -O1)
  set_target_properties(mpi_programs PROPERTIES UNITY_BUILD OFF)
endif()
