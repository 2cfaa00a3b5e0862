if(NOT BERTH_LAB)
  return()
endif()

# The lab's own programs stay out of bin/, which it puts on PATH.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lab)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lab)

add_library(berth_hfi_fabric STATIC hfi/context.cpp hfi/device.cpp hfi/fabric.cpp)
target_link_libraries(berth_hfi_fabric PUBLIC berth_common)
# Every byte of every message passes through it, in a debug build too.
target_compile_options(berth_hfi_fabric PRIVATE -O2)

add_executable(berth-hfi-driver hfi/driver.cpp)
target_link_libraries(berth-hfi-driver PRIVATE berth_hfi_fabric)

# Loaded into every process on a node, so it brings in no C++ or sanitizer runtime.
add_library(berth-hfi MODULE hfi/preload.cpp hfi/psm2_imports.cpp)
target_compile_options(berth-hfi PRIVATE -O2 -fno-exceptions -fno-sanitize=all)
target_link_options(berth-hfi PRIVATE -fno-sanitize=all)

add_custom_target(lab DEPENDS berth-hfi berth-hfi-driver)

# Open MPI by name, since it is the MPI with a PSM2 path of its own.
pkg_check_modules(open_mpi IMPORTED_TARGET GLOBAL ompi-c)
if(open_mpi_FOUND)
  add_executable(mpi_allreduce mpi_allreduce.c)
  target_link_libraries(mpi_allreduce PRIVATE PkgConfig::open_mpi)
  # What Open MPI leaks is not Berth's to report.
  target_compile_options(mpi_allreduce PRIVATE -fno-sanitize=all)
  target_link_options(mpi_allreduce PRIVATE -fno-sanitize=all)
  add_dependencies(lab mpi_allreduce)
endif()

# Only `cmake --install build --component lab` installs these. The lab finds itself by this path.
set(home DESTINATION libexec/berth/lab COMPONENT lab EXCLUDE_FROM_ALL)
install(TARGETS berth-hfi berth-hfi-driver ${home})
install(PROGRAMS lab ${home})
install(DIRECTORY berth_lab ${home} PATTERN __pycache__ EXCLUDE)
