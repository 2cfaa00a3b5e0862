# The manual, and the files that it tells an admin to copy.

file(GLOB pages CONFIGURE_DEPENDS *.md *.svg)
install(FILES ${pages} TYPE DOC COMPONENT plugin)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/contrib/prometheus
        DESTINATION ${CMAKE_INSTALL_DATADIR}/berth COMPONENT plugin)
install(PROGRAMS ${PROJECT_SOURCE_DIR}/contrib/packaging/health-check
        DESTINATION ${CMAKE_INSTALL_DATADIR}/berth COMPONENT plugin)

find_program(SCDOC scdoc)
if(NOT SCDOC)
  message(WARNING "scdoc is not installed, so there will be no man pages")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS man/*.scd)
foreach(source ${sources})
  get_filename_component(page ${source} NAME_WLE)
  string(REGEX MATCH "[0-9]$" section ${page})
  add_custom_command(OUTPUT ${page} COMMAND ${SCDOC} < ${source} > ${page} DEPENDS ${source} VERBATIM)
  list(APPEND man_pages ${page})
  if(page MATCHES "^(berth.1|spank_berth.8)$")
    set(component plugin)
  elseif(page STREQUAL fi_berth.7)
    set(component library)
  elseif(section EQUAL 1)
    set(component Unspecified)  # With the programs that use the library.
  else()
    set(component development)
  endif()
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page}
          DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})

  # A page that describes several calls is found under each one's name.
  file(STRINGS ${source} names REGEX "^berth_[a-z0-9_, ]+ - " LIMIT_COUNT 1)
  string(REGEX MATCHALL "berth_[a-z0-9_]+" names "${names}")
  list(TRANSFORM names APPEND .${section})
  list(REMOVE_ITEM names ${page})
  foreach(name ${names})
    file(CREATE_LINK ${page} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
    install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}
            DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})
  endforeach()
endforeach()
add_custom_target(man ALL DEPENDS ${man_pages})
