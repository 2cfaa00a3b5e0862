berth_unit_test(provider SOURCES info_test.cpp messages_test.cpp objects_test.cpp one_sided_test.cpp
                LIBRARIES fabric)
add_dependencies(provider_test berth_provider)
target_compile_definitions(provider_test PRIVATE
                           PROVIDER_FOLDER="$<TARGET_FILE_DIR:berth_provider>")
