add_library(berth_vote STATIC tally.cpp wording.cpp)
target_link_libraries(berth_vote PUBLIC berth_planner)
