berth_optimize_for_size()

# The messages, the collectives and the wire protocols. None of it does I/O.
add_library(berth_pmi_protocol STATIC
  protocol/collectives.cpp
  protocol/group.cpp
  protocol/layout.cpp
  protocol/mailbox.cpp
  protocol/reports.cpp
  protocol/versions.cpp
  wire/codec.cpp
  wire/fence_replies.cpp
  wire/pmix_faults.cpp
  wire/pmix_framer.cpp
  wire/session.cpp
  wire/spawn_request.cpp)
target_link_libraries(berth_pmi_protocol PUBLIC berth_rendezvous)

add_library(berth_pmi_hub STATIC
  hub/child_srun.cpp
  hub/finished_members.cpp
  hub/hub.cpp
  hub/names.cpp
  hub/peer_hubs.cpp
  hub/placement.cpp
  hub/slow_requests.cpp
  hub/spawner.cpp
  hub/step_start.cpp
  hub/watchdog.cpp)
target_link_libraries(berth_pmi_hub PUBLIC berth_pmi_protocol ${CMAKE_DL_LIBS})

# The agent's decisions, apart from its sockets and hooks so that a unit test can link them.
add_library(berth_pmi_node STATIC
  node/directory.cpp
  node/grant_keys.cpp
  node/local_tasks.cpp
  node/modex_server.cpp
  node/network_info.cpp
  node/node_values.cpp
  node/rank_monitor.cpp
  node/spawn_check.cpp
  node/task_variables.cpp
  node/waits.cpp
  node/wire_server.cpp
  tables/server.cpp)
target_link_libraries(berth_pmi_node PUBLIC berth_pmi_protocol berth_rank_grant)

add_library(berth_pmi_service STATIC node/router.cpp node/service.cpp node/socket_hooks.c)
target_link_libraries(berth_pmi_service PUBLIC berth_pmi_node ${CMAKE_DL_LIBS})

# The agent finds these three in its own folder.
add_library(berth_pmix MODULE
  pmix/client_check.cpp
  pmix/control_upcalls.cpp
  pmix/exchange_upcalls.cpp
  pmix/job_upcalls.cpp
  pmix/name_upcalls.cpp
  pmix/query_upcalls.cpp
  pmix/rank_keys.cpp
  pmix/registration.cpp
  pmix/server.cpp
  pmix/tap.cpp
  pmix/topology.cpp
  pmix/values.cpp)
target_link_libraries(berth_pmix PRIVATE berth_pmi_node PkgConfig::pmix PkgConfig::hwloc)
set_target_properties(berth_pmix PROPERTIES PREFIX "" INSTALL_RPATH_USE_LINK_PATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_executable(berth-exec exec/main.cpp)
# It runs inside programs that have neither our C++ library nor a sanitizer's runtime.
add_library(berth_tables MODULE tables/reader.cpp)
target_include_directories(berth_tables SYSTEM PRIVATE ${pmix_INCLUDE_DIRS})
target_link_libraries(berth_tables PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(berth_tables PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(berth_tables PRIVATE -fno-sanitize=all LINKER:--no-undefined)
set_target_properties(berth_tables PROPERTIES PREFIX "" LINKER_LANGUAGE C
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
install(TARGETS berth_pmix berth_tables berth-exec
        DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/berth COMPONENT plugin)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/agent/CMakeLists.txt)
  add_subdirectory(agent)
  add_dependencies(berth-agent berth_pmix berth_tables berth-exec)
endif()
