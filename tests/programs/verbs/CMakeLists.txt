pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)

add_executable(verbs_job member.cpp scenarios.cpp verbs_job.cpp)
target_link_libraries(verbs_job PRIVATE berth_verbs PkgConfig::ibverbs)
# Clang's ThreadSanitizer has its own operator new, which then wins over the one that counts.
if(BERTH_SANITIZE MATCHES thread)
  target_link_options(verbs_job PRIVATE LINKER:--allow-multiple-definition)
endif()
