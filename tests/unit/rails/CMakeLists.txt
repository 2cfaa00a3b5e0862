berth_unit_test(rails SOURCES rails_test.cpp LIBRARIES berth_reservation)
