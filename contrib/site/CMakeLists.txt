install(FILES cli_filter.lua job_submit.lua DESTINATION ${CMAKE_INSTALL_DATADIR}/berth
        COMPONENT plugin)
