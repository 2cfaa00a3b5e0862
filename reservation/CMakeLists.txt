# Apart from the rest, so that libberth needs neither hwloc nor JSON.
add_library(berth_rank_grant STATIC rank_grant.cpp)
target_link_libraries(berth_rank_grant PUBLIC berth_common)
