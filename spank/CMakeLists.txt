berth_optimize_for_size()

find_path(SLURM_INCLUDE_DIR slurm/spank.h REQUIRED)
find_library(SLURM_LIBRARY slurm REQUIRED)

set(BERTH_PLUGIN_DIR ${CMAKE_INSTALL_LIBDIR}/slurm CACHE STRING
    "Where spank_berth.so is installed, below the prefix unless absolute")
cmake_path(ABSOLUTE_PATH BERTH_PLUGIN_DIR BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE plugin_dir)
set(helpers_dir ${CMAKE_INSTALL_FULL_LIBEXECDIR}/berth)
file(RELATIVE_PATH plugin_to_helpers ${plugin_dir} ${helpers_dir})
set(provider_dir ${CMAKE_INSTALL_FULL_LIBDIR}/berth/fabric)
file(RELATIVE_PATH plugin_to_provider ${plugin_dir} ${provider_dir})

# What the plugin and its helper programs have in common.
add_library(berth_spank STATIC invitation.cpp library_files.cpp programs.cpp slurm_text.cpp)
target_link_libraries(berth_spank PUBLIC berth_planner berth_vote ${CMAKE_DL_LIBS})
target_compile_definitions(berth_spank PRIVATE
  BERTH_HELPERS="${helpers_dir}" BERTH_PLUGIN_TO_HELPERS="${plugin_to_helpers}"
  BERTH_PROVIDER="${provider_dir}" BERTH_PLUGIN_TO_PROVIDER="${plugin_to_provider}")

# Slurm's symbols come from the program that loads the plugin.
add_library(spank_berth MODULE
  fabric_option.cpp gate_filter.cpp mpi_program.cpp plugin.cpp session.cpp settings.cpp
  slurm/controller.cpp slurm/handle.cpp srun.cpp stepd.cpp submission.cpp task.cpp)
set_target_properties(spank_berth PROPERTIES PREFIX ""
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/spank_berth.map)
target_include_directories(spank_berth SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(spank_berth PRIVATE berth_spank berth_pmi_hub)
target_link_options(spank_berth PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/spank_berth.map)
berth_link_cxx_statically(spank_berth)

# The keeper's decisions. They do no I/O but through `Storage`.
add_library(berth_keeper STATIC
  keeper/booking.cpp keeper/claim_plan.cpp keeper/claim_request.cpp keeper/gate_rule.cpp
  keeper/launch.cpp keeper/launches.cpp keeper/seats.cpp keeper/starts.cpp keeper/step.cpp
  keeper/launch_holding.cpp keeper/node_vote.cpp keeper/provider_use.cpp keeper/verdict.cpp
  keeper/warn.cpp)
target_link_libraries(berth_keeper PUBLIC berth_spank berth_reservation)

add_executable(berth-keeper
  keeper/claim_server.cpp keeper/facts.cpp keeper/gate.cpp keeper/keeper.cpp keeper/leftovers.cpp
  keeper/main.cpp keeper/node_storage.cpp keeper/questions.cpp keeper/step_cgroup.cpp
  keeper/tidy.cpp keeper/voter.cpp keeper/capacity_watch.cpp)
target_link_libraries(berth-keeper PRIVATE berth_keeper berth_rendezvous)
berth_link_cxx_statically(berth-keeper)

add_executable(berth-probe probe/main.cpp slurm/controller.cpp)
target_include_directories(berth-probe SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(berth-probe PRIVATE
  berth_cli berth_spank berth_reservation berth_topology ${SLURM_LIBRARY})

# It runs inside programs that have no sanitizer's runtime.
add_library(berth-witness MODULE witness/loaded_mpi.c witness/witness.c witness/workarounds.c)
target_link_libraries(berth-witness PRIVATE berth_claim_client ${CMAKE_DL_LIBS})
target_compile_options(berth-witness PRIVATE -fno-sanitize=all)
target_link_options(berth-witness PRIVATE -fno-sanitize=all LINKER:--exclude-libs,ALL)
set_target_properties(berth-witness PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

add_dependencies(spank_berth berth-keeper berth-probe berth-agent berth_claim_hook berth-witness)
install(TARGETS spank_berth DESTINATION ${BERTH_PLUGIN_DIR} COMPONENT plugin)
install(TARGETS berth-keeper berth-probe berth-witness
        DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/berth COMPONENT plugin)
