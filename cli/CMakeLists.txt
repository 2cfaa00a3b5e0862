berth_optimize_for_size()

find_package(CLI11 REQUIRED)

add_library(berth_cli STATIC
  decision_log.cpp doctor.cpp drawing.cpp explain.cpp fabric_checks.cpp hostfile.cpp
  inventory_file.cpp log_commands.cpp node_kinds.cpp node_names.cpp output.cpp plan.cpp
  plan_output.cpp plugin_checks.cpp plugstack.cpp report.cpp site.cpp slurm_conf.cpp
  slurm_nodes.cpp state_checks.cpp status.cpp step_plan.cpp stream.cpp this_node.cpp)
target_link_libraries(berth_cli PUBLIC berth_reservation berth_topology ${CMAKE_DL_LIBS})
# `berth doctor` looks for the helper programs where the plugin does.
target_compile_definitions(berth_cli PRIVATE $<TARGET_PROPERTY:berth_spank,COMPILE_DEFINITIONS>)

# The target `berth` is the library.
add_executable(berth_command main.cpp)
set_target_properties(berth_command PROPERTIES OUTPUT_NAME berth)
target_link_libraries(berth_command PRIVATE berth_cli CLI11::CLI11)
install(TARGETS berth_command COMPONENT plugin)
install(FILES completion.bash RENAME berth COMPONENT plugin
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
