# The decisions and the exchange, apart from the C ABI so that unit tests can link them.
add_library(berth_runtime STATIC
            allowance.cpp claim.cpp devices.cpp exchange.cpp process_resources.cpp job.cpp launcher.cpp
            node_exchange.cpp roster.cpp session.cpp settings.cpp
            alone/address.cpp alone/alone.cpp alone/inquiry.cpp alone/launch.cpp alone/peer_table.cpp)
target_link_libraries(berth_runtime PUBLIC berth_transport berth_verbs berth_rank_grant berth_claim_client
                      PRIVATE PkgConfig::pmix)

add_library(libberth SHARED api_alone.cpp api_errors.cpp api_events.cpp api_job.cpp api_messages.cpp
            api_native.cpp api_one_sided.cpp)
add_library(berth::berth ALIAS libberth)
target_link_libraries(libberth PRIVATE berth_runtime)
target_include_directories(libberth PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_options(libberth PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libberth.map)
set_target_properties(libberth PROPERTIES
                      OUTPUT_NAME berth
                      EXPORT_NAME berth
                      VERSION ${PROJECT_VERSION}
                      SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libberth.map)

# The RPATH with which an installed program finds the library, wherever the prefix is moved.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(berth_program_rpath "$ORIGIN/${bin_to_lib}" PARENT_SCOPE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/berth)
install(TARGETS libberth EXPORT berth
        LIBRARY COMPONENT library NAMELINK_COMPONENT development
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/berth.h include/berth.hpp TYPE INCLUDE COMPONENT development)
install(EXPORT berth NAMESPACE berth:: FILE berthConfig.cmake DESTINATION ${package_folder}
        COMPONENT development)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(berthConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/berthConfigVersion.cmake DESTINATION ${package_folder}
        COMPONENT development)

file(RELATIVE_PATH berth_pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH berth_pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(berth.pc.in berth.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/berth.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)
