berth_unit_test(common
                SOURCES affinity_test.cpp codec_test.cpp file_test.cpp io_thread_test.cpp local_socket_test.cpp
                        slurm_counts_test.cpp subprocess_test.cpp tcp_test.cpp text_test.cpp
                LIBRARIES berth_common)

# Result's attribute rests on a forward declaration, which a compiler could come to ignore.
set(includes $<TARGET_PROPERTY:berth_common,INCLUDE_DIRECTORIES>)
add_test(NAME dropped_result COMMAND_EXPAND_LISTS
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only "-I$<JOIN:${includes},;-I>"
                 ${CMAKE_CURRENT_SOURCE_DIR}/dropped_result.cpp)
set_tests_properties(dropped_result PROPERTIES PASS_REGULAR_EXPRESSION "Wunused-result")
