# With BERTH_FUZZ, which needs clang, libFuzzer drives the targets. tests/fuzz/run sets it. Otherwise
# they are only compiled, so that they keep up with the code.
option(BERTH_FUZZ "Link the fuzz targets with libFuzzer" OFF)
if(BERTH_FUZZ)
  add_executable(pmi_fuzzer pmi_fuzzer.cpp)
  target_link_options(pmi_fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(pmi_fuzzer OBJECT pmi_fuzzer.cpp)
endif()
target_link_libraries(pmi_fuzzer PRIVATE berth_pmi_hub)
