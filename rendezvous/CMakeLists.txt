add_library(berth_rendezvous STATIC
  channel.cpp
  link.cpp
  listener.cpp
  loop.cpp
  secret.cpp
  stream.cpp
  tcp.cpp)
target_link_libraries(berth_rendezvous PUBLIC berth_common Threads::Threads PRIVATE PkgConfig::sodium)
