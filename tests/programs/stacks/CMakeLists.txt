# Unoptimized, so that its functions stay apart and need the frame pointer to be unwound.
add_executable(poses poses.c)
target_link_libraries(poses PRIVATE Threads::Threads)
target_compile_options(poses PRIVATE -O0 -fno-sanitize=all)
target_link_options(poses PRIVATE -fno-sanitize=all)

if(TARGET PkgConfig::open_mpi)
  add_executable(late_rank late_rank.c)
  target_link_libraries(late_rank PRIVATE PkgConfig::open_mpi Threads::Threads)
  target_compile_options(late_rank PRIVATE -O2 -fno-sanitize=all)
  target_link_options(late_rank PRIVATE -fno-sanitize=all)
endif()
