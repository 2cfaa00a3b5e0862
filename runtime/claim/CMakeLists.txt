add_library(berth_claim_client STATIC client.c process.c)
target_link_libraries(berth_claim_client PRIVATE ${CMAKE_DL_LIBS})

# The hook passes on every function of libpsm2's API, but for the four that it defines.
find_library(PSM2_LIBRARY psm2 REQUIRED)
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${PSM2_LIBRARY}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] psm2_[A-Za-z0-9_]+" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX " psm2_(init|ep_open|ep_close|info_query)$")
list(TRANSFORM functions REPLACE " [TW] (.*)" "BERTH_FORWARD(\\1)\n")
list(JOIN functions "" functions)
file(CONFIGURE OUTPUT psm2_functions.h CONTENT "${functions}")

# It has libpsm2's name, and so a folder of its own, which the plugin finds beside berth-keeper.
add_library(berth_claim_hook MODULE hook.c real_psm2.c)
target_include_directories(berth_claim_hook SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(berth_claim_hook PRIVATE berth_claim_client Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(berth_claim_hook PRIVATE LINKER:-soname,libpsm2.so.2 LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/hook.map)
set_target_properties(berth_claim_hook PROPERTIES
                      OUTPUT_NAME psm2
                      SUFFIX .so.2
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/hook.map)

# On LD_LIBRARY_PATH, libfabric looks only for the names of its own providers. It has this one built
# in, so no other library is hidden.
find_path(LIBFABRIC_INCLUDE_DIR rdma/providers/fi_prov.h REQUIRED)
add_library(berth_opx_hook MODULE opx_hook.c)
target_include_directories(berth_opx_hook SYSTEM PRIVATE ${LIBFABRIC_INCLUDE_DIR})
target_link_libraries(berth_opx_hook PRIVATE berth_claim_client Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(berth_opx_hook PRIVATE LINKER:-z,nodelete)
set_target_properties(berth_opx_hook PROPERTIES OUTPUT_NAME hook_noop-fi)

# They run inside programs that have no sanitizer's runtime.
target_compile_options(berth_claim_client PRIVATE -fno-sanitize=all)
foreach(hook berth_claim_hook berth_opx_hook)
  set_target_properties(${hook} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/claim)
  target_compile_options(${hook} PRIVATE -fno-sanitize=all)
  target_link_options(${hook} PRIVATE -fno-sanitize=all)
  install(TARGETS ${hook} DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/berth/claim COMPONENT plugin)
endforeach()
