berth_unit_test(stacks
  SOURCES children_test.cpp groups_test.cpp launches_test.cpp ranks_test.cpp wording_test.cpp
  LIBRARIES berth_stacks)
