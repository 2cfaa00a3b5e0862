berth_unit_test(rendezvous SOURCES link_test.cpp LIBRARIES berth_rendezvous)
