berth_optimize_for_size()

find_package(CLI11 REQUIRED)

add_library(berth_cli STATIC
  doctor/cluster_checks.cpp doctor/doctor.cpp doctor/fabric_checks.cpp doctor/hook_checks.cpp
  doctor/plugin_checks.cpp
  doctor/scheduler_checks.cpp doctor/state_checks.cpp log/decision_log.cpp log/explain.cpp
  log/log_commands.cpp log/peaks.cpp log/report.cpp output.cpp
  plan/drawing.cpp plan/hostfile.cpp plan/inventory_file.cpp plan/node_kinds.cpp plan/node_names.cpp
  plan/plan.cpp plan/plan_output.cpp plan/step_plan.cpp site/plugstack.cpp site/site.cpp
  site/slurm_conf.cpp site/slurm_nodes.cpp site/this_node.cpp status/status.cpp stream.cpp)
target_link_libraries(berth_cli PUBLIC berth_reservation berth_topology ${CMAKE_DL_LIBS})
# `berth doctor` looks for the helper programs where the plugin does.
target_compile_definitions(berth_cli PRIVATE $<TARGET_PROPERTY:berth_spank,COMPILE_DEFINITIONS>)

pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw libelf)
add_library(berth_stacks STATIC
  stacks/children.cpp stacks/gather.cpp stacks/groups.cpp stacks/job.cpp stacks/launches.cpp
  stacks/node_reader.cpp stacks/processes.cpp stacks/ranks.cpp stacks/report.cpp stacks/sample.cpp
  stacks/stacks.cpp stacks/unwinder.cpp stacks/wording.cpp)
target_link_libraries(berth_stacks PUBLIC berth_cli PRIVATE PkgConfig::libdw Threads::Threads)

# The target `berth` is the library.
add_executable(berth_command main.cpp)
set_target_properties(berth_command PROPERTIES OUTPUT_NAME berth)
target_link_libraries(berth_command PRIVATE berth_cli berth_stacks CLI11::CLI11)
install(TARGETS berth_command COMPONENT plugin)
install(FILES completion.bash RENAME berth COMPONENT plugin
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
