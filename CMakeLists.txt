cmake_minimum_required(VERSION 3.20)
project(berth VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Fabric reservations, PMI and endpoints for Slurm job steps")

option(BERTH_WERROR "Treat compiler warnings as errors" OFF)
option(BERTH_TESTS "Build the tests" ON)
option(BERTH_LAB "Build the lab's emulated hfi1 driver" ON)
set(BERTH_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(GNUInstallDirs)
include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

foreach(part common reservation rendezvous rendezvous/vote transport runtime/claim runtime
        runtime/provider pmi_server spank cli docs
        contrib/examples contrib/bench contrib/site contrib/lab)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()

if(BERTH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
