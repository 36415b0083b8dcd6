ruddle_test(kernels SOURCES gpu_layout_test.cpp kernel_archive_test.cpp USES ruddle_gpu)

ruddle_test_program(dump-kernels dump_kernels.cpp ruddle_gpu)
