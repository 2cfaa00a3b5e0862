# Only the header is needed: libibverbs is loaded at run time, on a node that has a device.
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

add_library(berth_verbs STATIC
  # The protocol, which does no I/O.
  connections.cpp engine.cpp engine_timers.cpp messages.cpp outflow.cpp transfers.cpp
  # The device.
  address_handles.cpp buffers.cpp device.cpp library.cpp port.cpp queue_pair.cpp settings.cpp
  native.cpp open.cpp rescuer.cpp)
target_include_directories(berth_verbs SYSTEM PRIVATE ${VERBS_INCLUDE_DIR})
target_link_libraries(berth_verbs PUBLIC berth_transport_base PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
