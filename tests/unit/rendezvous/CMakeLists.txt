berth_unit_test(rendezvous SOURCES channel_test.cpp link_test.cpp LIBRARIES berth_rendezvous)
