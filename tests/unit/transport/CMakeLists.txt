berth_unit_test(transport
                SOURCES barrier_test.cpp budget_test.cpp inbox_test.cpp poller_test.cpp
                        polling_test.cpp segment_test.cpp shm_test.cpp tcp_test.cpp
                LIBRARIES berth_transport)
