pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)

add_executable(verbs_job member.cpp scenarios.cpp verbs_job.cpp)
target_link_libraries(verbs_job PRIVATE berth_verbs PkgConfig::ibverbs)
