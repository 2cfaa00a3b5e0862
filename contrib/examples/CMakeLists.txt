add_executable(berth-hello hello.cpp)
target_link_libraries(berth-hello PRIVATE berth::berth)
set_target_properties(berth-hello PROPERTIES INSTALL_RPATH ${berth_program_rpath})
install(TARGETS berth-hello)

add_executable(example-ring ring.c)
target_link_libraries(example-ring PRIVATE berth::berth)

add_executable(example-native native.c)
target_link_libraries(example-native PRIVATE berth::berth ibverbs)

add_executable(example-store store.c)
target_link_libraries(example-store PRIVATE berth::berth)

set_target_properties(example-ring example-native example-store PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
install(FILES hello.cpp native.c ring.c store.c DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples
        COMPONENT development)
