add_library(berth_verbs STATIC
  # The protocol, which does no I/O.
  connections.cpp engine.cpp engine_timers.cpp messages.cpp outflow.cpp transfers.cpp
  port_health.cpp
  # The device.
  address_handles.cpp buffers.cpp device.cpp port.cpp queue_pair.cpp path_settings.cpp
  native.cpp open.cpp retransmit_thread.cpp)
target_link_libraries(berth_verbs PUBLIC berth_transport_base berth_ibverbs PRIVATE Threads::Threads)
