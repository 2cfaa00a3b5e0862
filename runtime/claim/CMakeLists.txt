add_library(berth_claim_client STATIC client.c)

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
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/claim
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/hook.map)
# It runs inside programs that have no sanitizer's runtime.
target_compile_options(berth_claim_hook PRIVATE -fno-sanitize=all)
target_compile_options(berth_claim_client PRIVATE -fno-sanitize=all)
target_link_options(berth_claim_hook PRIVATE -fno-sanitize=all)
install(TARGETS berth_claim_hook DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/berth/claim COMPONENT plugin)
