ruddle_test(kernels SOURCES gpu_layout_test.cpp kernel_archive_test.cpp USES ruddle_gpu)

add_executable(dump-kernels dump_kernels.cpp)
target_link_libraries(dump-kernels PRIVATE ruddle_gpu)
set_target_properties(dump-kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
