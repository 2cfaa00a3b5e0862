# The tests compile the MPI and OpenSHMEM programs, once for each library that they find.
add_executable(pmix_client pmix_client/exchange.c pmix_client/job.c pmix_client/main.c
               pmix_client/process.c pmix_client/values.c)
target_link_libraries(pmix_client PRIVATE PkgConfig::pmix)
set(clients pmix_client)

find_library(pmi2_library pmi2)
if(pmi2_library)
  add_executable(pmi2_client pmi2_client.c)
  target_link_libraries(pmi2_client PRIVATE ${pmi2_library})
  list(APPEND clients pmi2_client)
endif()

# What the client libraries leak is not Berth's to report.
foreach(client ${clients})
  target_compile_options(${client} PRIVATE -fno-sanitize=all)
  target_link_options(${client} PRIVATE -fno-sanitize=all)
endforeach()
