find_package(CLI11 REQUIRED)

add_executable(berth-bench berth_bench.cpp)
target_link_libraries(berth-bench PRIVATE berth::berth CLI11::CLI11 fmt::fmt)
set_target_properties(berth-bench PROPERTIES INSTALL_RPATH ${berth_program_rpath})
install(TARGETS berth-bench)

# What berth-bench is compared with. Build them with the target bench-peers.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_custom_target(bench-peers)
function(berth_bench_peer name source)
  add_executable(${name} EXCLUDE_FROM_ALL peers/${source})
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_dependencies(bench-peers ${name})
endfunction()

berth_bench_peer(pthread_barrier pthread_barrier.cpp fmt::fmt Threads::Threads)
berth_bench_peer(psm2_cost psm2_cost.c berth::berth psm2)
pkg_check_modules(bench_ompi QUIET IMPORTED_TARGET ompi-c)
if(bench_ompi_FOUND)
  berth_bench_peer(mpi_bench mpi_bench.cpp fmt::fmt PkgConfig::bench_ompi)
  target_compile_definitions(mpi_bench PRIVATE OMPI_SKIP_MPICXX)
endif()
berth_bench_peer(pmix_exchange pmix_exchange.c PkgConfig::pmix)
berth_bench_peer(reservation_scale ../reservation_scale.cpp berth_reservation)

add_executable(scale_simulation scale_simulation.cpp)
target_link_libraries(scale_simulation PRIVATE berth_pmi_hub berth_vote)
