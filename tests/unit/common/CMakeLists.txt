berth_unit_test(common SOURCES file_test.cpp slurm_counts_test.cpp text_test.cpp LIBRARIES berth_common)
