# What all transports build on.
add_library(berth_transport_base STATIC budget.cpp inbox.cpp)
target_link_libraries(berth_transport_base PUBLIC berth_common)

# It makes berth_verbs, which defines what verbs.hpp declares.
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/verbs/CMakeLists.txt)
  add_subdirectory(verbs)
endif()
