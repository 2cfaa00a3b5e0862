add_library(berth_common STATIC
  file.cpp format.cpp hostlist.cpp interface_addresses.cpp io_thread.cpp linkage.cpp
  local_socket.cpp packet.cpp slurm_counts.cpp subprocess.cpp tcp.cpp text.cpp)
target_link_libraries(berth_common PUBLIC fmt::fmt-header-only tl::expected Threads::Threads)

# Only the header is needed: libibverbs is loaded at run time, on a node that has a device.
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)
add_library(berth_ibverbs STATIC ibverbs.cpp)
target_include_directories(berth_ibverbs SYSTEM PUBLIC ${VERBS_INCLUDE_DIR})
target_link_libraries(berth_ibverbs PUBLIC berth_common PRIVATE ${CMAKE_DL_LIBS})
