add_executable(open_endpoints open_endpoints.c)
target_link_libraries(open_endpoints PRIVATE psm2)
# What libpsm2 leaks is not Berth's to report.
target_compile_options(open_endpoints PRIVATE -fno-sanitize=all)
target_link_options(open_endpoints PRIVATE -fno-sanitize=all)

add_executable(fabric_endpoints fabric_endpoints.c)
target_link_libraries(fabric_endpoints PRIVATE fabric)
target_compile_options(fabric_endpoints PRIVATE -fno-sanitize=all)
target_link_options(fabric_endpoints PRIVATE -fno-sanitize=all)

if(TARGET mpi_allreduce)
  # The demo runs it from lab/, and tests find it beside their other programs.
  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  file(CREATE_LINK ../../lab/mpi_allreduce ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpi_allreduce SYMBOLIC)
endif()
