# It reaches libberth through berth.h alone.
pkg_check_modules(libfabric REQUIRED IMPORTED_TARGET libfabric>=1.11)

add_library(berth_provider MODULE address_vector.cpp core.cpp domain.cpp endpoint.cpp info.cpp
            messages.cpp one_sided.cpp queues.cpp)
target_link_libraries(berth_provider PRIVATE libberth PkgConfig::libfabric)
# libfabric unloads its providers at exit, when a thread of libberth's may still run.
target_link_options(berth_provider PRIVATE LINKER:-z,nodelete)
# Clang leaves a sanitizer's symbols to the program.
if(NOT BERTH_SANITIZE)
  target_link_options(berth_provider PRIVATE LINKER:--no-undefined)
endif()

# libfabric loads every provider in a folder, so this one has its own.
set_target_properties(berth_provider PROPERTIES
                      OUTPUT_NAME berth-fi
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/berth/fabric
                      INSTALL_RPATH $ORIGIN/../..)
install(TARGETS berth_provider LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/berth/fabric
        COMPONENT library)
