add_executable(berth-agent agent.cpp main.cpp)
target_link_libraries(berth-agent PRIVATE berth_pmi_service berth_vote)
install(TARGETS berth-agent DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/berth COMPONENT plugin)
