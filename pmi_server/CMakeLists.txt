add_library(berth_pmi_hub STATIC hub.cpp)
target_link_libraries(berth_pmi_hub PUBLIC berth_rendezvous)

add_library(berth_pmi_service STATIC service.cpp)
target_link_libraries(berth_pmi_service PUBLIC berth_rendezvous berth_rank_grant)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/agent/CMakeLists.txt)
  add_subdirectory(agent)
endif()
