add_library(berth_rendezvous STATIC
  net/channel.cpp net/link.cpp net/listener.cpp net/loop.cpp net/secret.cpp net/stream.cpp
  net/tcp.cpp)
target_link_libraries(berth_rendezvous PUBLIC berth_common Threads::Threads PRIVATE PkgConfig::sodium)
