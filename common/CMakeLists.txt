add_library(berth_common STATIC file.cpp hostlist.cpp subprocess.cpp text.cpp)
target_link_libraries(berth_common PUBLIC fmt::fmt tl::expected)
