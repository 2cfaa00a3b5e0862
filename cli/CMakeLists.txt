find_package(CLI11 REQUIRED)

add_library(berth_cli STATIC output.cpp plugstack.cpp site.cpp slurm_conf.cpp status.cpp this_node.cpp)
target_link_libraries(berth_cli PUBLIC berth_reservation berth_topology)

# The target `berth` is the library.
add_executable(berth_command main.cpp)
set_target_properties(berth_command PROPERTIES OUTPUT_NAME berth)
target_link_libraries(berth_command PRIVATE berth_cli CLI11::CLI11)
install(TARGETS berth_command COMPONENT plugin)
