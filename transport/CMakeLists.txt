# What all transports build on.
add_library(berth_transport_base STATIC budget.cpp inbox.cpp missing.cpp)
target_link_libraries(berth_transport_base PUBLIC berth_common)

# It makes berth_verbs, which defines what verbs.hpp declares.
add_subdirectory(verbs)

add_library(berth_transport STATIC
            barrier.cpp endpoint.cpp one_sided.cpp poller.cpp polling.cpp regions.cpp wait.cpp
            psm2/large.cpp psm2/library.cpp psm2/peers.cpp psm2/psm2.cpp psm2/pull.cpp
            shm/neighbours.cpp shm/large.cpp shm/node_barrier.cpp shm/own_segment.cpp shm/shm.cpp
            shm/sleep.cpp
            tcp/socket.cpp tcp/tcp.cpp)
target_link_libraries(berth_transport PUBLIC berth_transport_base Threads::Threads ${CMAKE_DL_LIBS})
